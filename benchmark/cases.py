"""What is timed: one call's encoding, size and input."""

from dataclasses import dataclass

MIB = 2**20
REFERENCE = "circuit"  # The reference model.
IN_JAX = "circuit in JAX"  # The same, through qumat_qdp.jax.
# Other circuits. The last two are the reference model with other read-outs.
SHAPES = ("efficient_su2", "pauli_feature_map", "xx+yy+zz", "controlled", "read-xyz", "read-100-words")
SU2, FEATURE_MAP, CHAIN, CONTROLLED, XYZ, WORDS = SHAPES
NATIVE = ("amplitude", "angle", "basis", "phase", "iqp-z", "iqp")
# With their default arguments: one repetition of IQPEmbedding and two of ZZFeatureMap, both on all pairs.
FEATURE_MAPS = ("AngleEmbedding", "IQPEmbedding", "ZZFeatureMap")
ENCODINGS = NATIVE + FEATURE_MAPS


@dataclass(frozen=True)
class Case:
    """One call. Its rows lie on the backend's device, in the states' precision."""

    encoding: str
    qubits: int
    rows: int
    backend: str
    precision: str = "float32"
    padded: bool = False  # Amplitude rows of an odd width, near three quarters of a state.
    from_numpy: bool = False  # The rows are a float64 NumPy array instead.
    backward: bool = False  # The call also finds the gradient of the rows.
    threads: int | None = None
    layers: int = 4  # Of a circuit.
    distinct_rows: int | None = None  # A circuit's rows repeat after this many, so that the reference is quick.

    @property
    def width(self) -> int:
        """The number of values in a row."""
        n = self.qubits
        amplitudes = 2**n * 3 // 4 | 1 if self.padded else 2**n
        return {"amplitude": amplitudes, "basis": 1, "iqp": n * (n + 1) // 2}.get(self.encoding, n)

    @property
    def real_bytes(self) -> int:
        """The size of a real number in the states' precision."""
        return 4 if self.precision == "float32" else 8

    @property
    def output_bytes(self) -> int:
        """The size of all the states."""
        return self.rows * 2**self.qubits * 2 * self.real_bytes

    @property
    def label(self) -> str:
        """The encoding's name in tables and charts."""
        return "padded" if self.padded else self.encoding


def rows_in(mib: float, qubits: int, precision: str = "float32") -> int:
    """Return how many states fill `mib`, but at least one."""
    return max(1, int(mib * MIB) // Case("amplitude", qubits, 1, "cpu", precision).output_bytes)
