"""The variational models of qiskit-machine-learning. Qiskit builds each, and then QDP's network replaces its own."""

import dataclasses
from collections.abc import Callable
from typing import Any

from qiskit_machine_learning import algorithms

from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._networks import EstimatorQNN, SamplerQNN


class VQC(Versioned, algorithms.VQC):
    """Stands in for Qiskit's `VQC`, whose arguments it takes, and trains QDP's `SamplerQNN`.

    Args:
        sampler: As for `SamplerQNN`. It sets the noise, the shots, the backend and the dtype. None is exact.
        output_shape: The number of classes. None takes it from the labels, and `interpret` still counts. Qiskit's `VQC`
            then ignores `interpret`, and can predict only two classes.
    """

    __module__ = "qumat_qdp.qiskit"
    _counts_classes = False
    _neural_network: SamplerQNN

    @dataclasses.dataclass(frozen=True)
    class _Remainder:
        """The default `interpret`. Qiskit's is a local function, which pickle refuses."""

        __module__ = "qumat_qdp.qiskit"

        num_classes: int

        def __call__(self, outcome: int) -> int:
            return outcome % self.num_classes

    def __init__(
        self,
        num_qubits: int | None = None,
        feature_map: Any = None,
        ansatz: Any = None,
        loss: Any = "cross_entropy",
        optimizer: Any = None,
        warm_start: bool = False,
        initial_point: Any = None,
        callback: Callable[[Any, float], None] | None = None,
        *,
        sampler: Any = None,
        interpret: Callable[[int], int | tuple[int, ...]] | None = None,
        output_shape: int | None = None,
        pass_manager: Any = None,
    ) -> None:
        training = loss, optimizer, warm_start, initial_point, callback
        outputs: dict[str, Any] = {"interpret": interpret, "output_shape": output_shape}
        super().__init__(num_qubits, feature_map, ansatz, *training, **outputs, pass_manager=pass_manager)
        self._counts_classes = output_shape is None
        self.interpret: Callable[[int], int | tuple[int, ...]] = interpret or self.interpret
        self._neural_network = SamplerQNN(
            circuit=self.circuit,
            sampler=sampler,
            input_params=self.feature_map.parameters,
            weight_params=self.ansatz.parameters,
            interpret=self.interpret,
            output_shape=self.output_shape,
            pass_manager=pass_manager,
        )

    def _get_interpret(self, num_classes: int) -> Callable[[int], int]:
        return self._Remainder(num_classes)

    def _create_objective(self, x: Any, y: Any) -> Any:
        if self._counts_classes:
            self.output_shape = y.shape[1]
            if isinstance(self.interpret, self._Remainder):
                self.interpret = self._Remainder(self.output_shape)
            self._neural_network.set_interpret(self.interpret, self.output_shape)
        return super()._create_objective(x, y)

    @classmethod
    def from_dill(cls, file_name: str) -> Any:
        """Return a saved model. One that Qiskit's class saved stays Qiskit's."""
        return algorithms.VQC.from_dill(file_name) if cls is VQC else super().from_dill(file_name)


class VQR(Versioned, algorithms.VQR):
    """Stands in for Qiskit's `VQR`, whose arguments it takes, and trains QDP's `EstimatorQNN`.

    Args:
        estimator: As for `EstimatorQNN`. It sets the noise, the backend, the dtype and the precision, where Qiskit's
            `VQR` asks every estimator for 0.015625. None is exact.
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        num_qubits: int | None = None,
        feature_map: Any = None,
        ansatz: Any = None,
        observable: Any = None,
        loss: Any = "squared_error",
        optimizer: Any = None,
        warm_start: bool = False,
        initial_point: Any = None,
        callback: Callable[[Any, float], None] | None = None,
        *,
        estimator: Any = None,
        pass_manager: Any = None,
    ) -> None:
        training = loss, optimizer, warm_start, initial_point, callback
        super().__init__(
            num_qubits, feature_map, ansatz, observable, *training, estimator=estimator, pass_manager=pass_manager
        )
        theirs = self.neural_network
        self._neural_network = EstimatorQNN(
            circuit=theirs.circuit,
            estimator=estimator,
            observables=None if observable is None else theirs.observables,
            input_params=theirs.input_params,
            weight_params=theirs.weight_params,
        )

    @classmethod
    def from_dill(cls, file_name: str) -> Any:
        """Return a saved model. One that Qiskit's class saved stays Qiskit's."""
        return algorithms.VQR.from_dill(file_name) if cls is VQR else super().from_dill(file_name)
