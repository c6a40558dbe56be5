"""Trains a quantum classifier on handwritten digits over several processes, each fed its share by QDP's loader.

    torchrun --standalone --nproc-per-node=2 examples/ddp_training.py

Each process takes a GPU if there is one for each, and otherwise all use the CPU. The images are scikit-learn's copy of
"Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository).
"""

import argparse
import os

import torch
import torch.distributed as dist

# Left for torch to import later, this would keep the process group alive, and gloo's threads could abort at exit.
import torch.distributed.nn
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from qumat_qdp import QdpEngine, QuantumDataLoader

NUM_QUBITS = 6
TRAINING_ROWS = 1500


class Classifier(nn.Module):
    """A learned unitary, a measurement of all qubits, and a linear map from its probabilities to classes."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = nn.Parameter(0.1 * torch.randn(2**NUM_QUBITS, 2**NUM_QUBITS, 2))
        self.readout = nn.Linear(2**NUM_QUBITS, 10)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        generator = torch.view_as_complex(self.generator)
        skew, identity = generator - generator.mH, torch.eye(2**NUM_QUBITS, device=states.device)
        unitary = torch.linalg.solve(identity + skew, identity - skew)  # The Cayley transform.
        return self.readout((states @ unitary).abs().square() * 2**NUM_QUBITS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this program with torchrun")

    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device_id = int(os.environ["LOCAL_RANK"])
    device = torch.device("cuda", device_id) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")

    x, y = load_digits(return_X_y=True)
    loader = QuantumDataLoader(device_id, NUM_QUBITS, batch_size=32, seed=0).device(device.type).shuffle()
    dataset = loader.source_array(x[:TRAINING_ROWS], y[:TRAINING_ROWS]).as_torch_dataset()

    torch.manual_seed(0)
    model = DistributedDataParallel(Classifier().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(epochs):
        totals = torch.zeros(2, device=device)
        # All ranks get the same number of batches, so none is left waiting for another's gradients.
        for states, labels in dataset:
            loss = nn.functional.cross_entropy(model(states), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            totals[0] += len(labels)
            totals[1] += len(labels) * loss.detach()
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            rows, summed_loss = totals.tolist()
            print(f"epoch {epoch}: {rows:.0f} rows over {dist.get_world_size()} ranks, loss {summed_loss / rows:.3f}")

    if dist.get_rank() == 0:
        states = QdpEngine(device_id, backend=device.type).encode(x[TRAINING_ROWS:], NUM_QUBITS).to_torch()
        predicted = model.module(states).argmax(1).cpu().numpy()
        print(f"test accuracy {(predicted == y[TRAINING_ROWS:]).mean():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
