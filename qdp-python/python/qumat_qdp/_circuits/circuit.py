"""The public `Circuit`."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from qumat_qdp import feature_maps
from qumat_qdp._arguments import circuit_qubit_count, flag, one_of, whole_number
from qumat_qdp._circuits.builder import (
    MAX_GATES,
    Builder,
    Gate,
    Observable,
    listed,
    prepare_gate,
    qubit_number,
    text_of,
)
from qumat_qdp._circuits.channels import ChannelMethods
from qumat_qdp._circuits.constants import refuse_if_traced
from qumat_qdp._circuits.expressions import Angle, rebuilt
from qumat_qdp._circuits.observables import as_words, from_masks, observables_of
from qumat_qdp._circuits.values import weight_blocks
from qumat_qdp._encodings import CircuitBase, EncodingMethod, spec_of
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import FORMAT_VERSION, check_version, public
from qumat_qdp._versions import require

if TYPE_CHECKING:
    from qumat_qdp import _native

_BIG_ENDIAN_MAPS = (
    feature_maps.AmplitudeEmbedding,
    feature_maps.AngleEmbedding,
    feature_maps.BasisEmbedding,
    feature_maps.IQPEmbedding,
)


@public
class Circuit(ChannelMethods, CircuitBase):
    """One circuit for many rows of data, whose angles are numbers or expressions in `features` and `weights`.

    Args:
        num_qubits: From 1 to 65,536. Past 30 there are read-outs, but no states.
        start: The encoding or feature map whose state for the row comes before the gates. None is |0…0>.
        order: "little" makes qubit k bit k of an amplitude's index, as in Qiskit. "big" makes qubit 0 the highest bit,
            as in PennyLane. The default is that of `start`, else "little".
    """

    def __init__(self, num_qubits: int, *, start: EncodingMethod | None = None, order: str | None = None) -> None:
        num_qubits = circuit_qubit_count(num_qubits)
        order = None if order is None else one_of("order", order, "little", "big")
        if isinstance(start, Circuit):
            if (num_qubits, order or start.order) != (start.num_qubits, start.order):
                raise InvalidInputError(f"start is {start!r}: num_qubits and order must be the same as its own")
            self._builder = start.copy()._builder
            self._builder.observables, self._builder.dropped = None, ()
            return
        start = spec_of(start) if isinstance(start, str) else start
        self._builder = Builder(
            num_qubits, order or ("big" if isinstance(start, _BIG_ENDIAN_MAPS) else "little"), start
        )

    @property
    def num_qubits(self) -> int:
        """The number of qubits."""
        return self._builder.num_qubits

    @property
    def order(self) -> str:
        """Whether qubit 0 is the lowest bit of an amplitude's index, "little", or the highest, "big"."""
        return self._builder.order

    @property
    def start(self) -> EncodingMethod | None:
        """The encoding or feature map that comes before the gates, if any."""
        return self._builder.start

    @property
    def num_features(self) -> int:
        """The n of the circuit's `features(n)`. It is 0 if there are none, even where `start` reads the row."""
        return self._builder.num_features

    @property
    def num_bits(self) -> int:
        """The number of bits that have been measured."""
        return self._builder.num_bits

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each block of weights by its name, in the order of their first use."""
        return dict(self._builder.weight_shapes)

    @property
    def observables(self) -> list[dict[str, float]] | None:
        """What an imported PennyLane function returned the expectation values of, as words and coefficients."""
        observables = self._builder.observables
        return None if observables is None else [as_words(observable, self.num_qubits) for observable in observables]

    @property
    def _spec(self) -> str:
        """The core's text of the circuit. It is the same object until the circuit changes."""
        return text_of(self._builder.key, self._builder.revision)

    def _observable_terms(self, observables: Any = None) -> tuple[Observable, ...]:
        """Return the core's form of a read-out's observables. The default is the circuit's, else Z on each qubit."""
        return observables_of(self._builder, observables)

    def __len__(self) -> int:
        return len(self._builder.core)

    def prepare(self, amplitudes: ArrayLike, qubits: Iterable[int]) -> Self:
        """Put qubits that nothing has touched into a state. The first is its indices' lowest bit.

        Args:
            amplitudes: Numbers or expressions, which are padded with zeros and normalised. A second axis, if there is
                one, holds the real and the imaginary part.
            qubits: k of them take up to 2**k amplitudes.
        """
        return self._add_made("prepare", lambda: prepare_gate(amplitudes, listed("qubits", qubits)))

    def append(
        self,
        other: "Circuit",
        qubits: Iterable[int] | None = None,
        *,
        controls: Iterable[int] = (),
        control_values: Iterable[int] | None = None,
        when: Mapping[int, int] | None = None,
    ) -> Self:
        """Add the gates that another circuit has now, and return this one.

        Args:
            other: A circuit without a start. It shares its features, and its weights of the same name, with this one.
            qubits: Where each of its qubits goes. By default qubit k goes to qubit k.
            controls: Further qubits, on which all its gates depend, its global phase too.
            control_values: The value, 0 or 1, that each control must have. By default all are 1.
            when: The value that each of these measured bits must have for its gates to act. The other circuit's own
                bits are numbered after this one's, and one that is not measured is 0.
        """
        if not isinstance(other, Circuit):
            raise InvalidInputError(f"append takes a Circuit, got {type(other).__name__}")
        targets = listed("qubits", range(other.num_qubits) if qubits is None else qubits)
        controls = listed("controls", controls)
        values = [True] * len(controls) if control_values is None else listed("control_values", control_values)
        try:
            if len(values) != len(controls):
                raise InvalidInputError(f"there are {len(controls)} controls, but {len(values)} control_values")
            places = [qubit_number(qubit, self.num_qubits) for qubit in targets + controls]
            added = tuple(zip(places[len(targets) :], [flag("control_values", value) for value in values], strict=True))
            if not isinstance(when, Mapping | None):
                raise InvalidInputError(f"when must map measured bits to 0 or 1, as in {{bit: 1}}, got {when!r}")
            conditions = tuple(
                (whole_number("a bit", bit, 0, MAX_GATES), flag("a bit's value", value))
                for bit, value in (when or {}).items()
            )
        except InvalidInputError as error:
            raise self._builder.refusal("append", error) from None
        self._builder.append(other._builder, places[: len(targets)], added, conditions)
        return self

    def with_noise(self, one_qubit: Angle = 0.0, two_qubit: Angle = 0.0, readout: Angle = 0.0) -> Self:
        """Return a copy in which each gate's qubits are depolarized after it. The start stays ideal.

        Args:
            one_qubit: The rate of `depolarize` after a gate on one qubit.
            two_qubit: The rate after a gate on two qubits or more, its controls included.
            readout: The probability that a qubit is read wrongly, whatever its value.
        """
        return self._with(self._builder.with_noise([one_qubit, two_qubit, readout]))

    def copy(self) -> Self:
        """Return an equal circuit that changes independently of this one."""
        return self._with(self._builder.core.copy())

    __copy__ = copy

    def inverse(self) -> Self:
        """Return the circuit that undoes this one, which must have no start."""
        inverse = self._with(self._builder.core.inverse())
        inverse._builder.observables, inverse._builder.dropped = None, ()
        return inverse

    def bind(self, values: Any) -> Self:
        """Return the circuit with numbers in the place of its weights.

        Args:
            values: An array of the declared shape, or a mapping from each block's name to one. They must be constants:
                to train them, pass them to a call as `weights=`.
        """
        blocks = weight_blocks(self.weight_shapes, values)
        refuse_if_traced(blocks, "pass it to a call as weights=, or detach it before bind")
        return self._with(
            self._builder.core.bind([number for block in blocks for number in block.reshape(-1).tolist()])
        )

    def _with(self, core: "_native.Circuit") -> Self:
        circuit = self._holding(self._builder.holding(core))
        vars(circuit).update(vars(self), _builder=circuit._builder)
        return circuit

    @classmethod
    def _holding(cls, builder: Builder) -> Self:
        circuit = cls.__new__(cls)
        circuit._builder = builder
        return circuit

    @classmethod
    def from_qiskit(
        cls, qc: Any, features: Iterable[Any] | None = None, weights: Iterable[Any] | None = None, *, noise: Any = None
    ) -> Self:
        """Return the circuit of a Qiskit `QuantumCircuit`, without its barriers and final measurements.

        Args:
            qc: The circuit. Gates that QDP lacks go through their definitions.
            features: Its parameters that a row's values stand for, in their order.
            weights: Its parameters that are weights, in their order. They become one flat block named "weights".
            noise: An Aer `NoiseModel`, or a backend or `Target` with its calibration, whose errors become channels.

        A list that is left out is the remaining parameters, in the order of `qc.parameters`. With neither, all are
        features.
        """
        require("qiskit")
        from qumat_qdp._circuits.from_qiskit import Purpose, read
        from qumat_qdp._circuits.qiskit_noise import noise_of

        return cls._holding(read(qc, features, weights, noise_of(noise), Purpose()).builder)

    @classmethod
    def from_pennylane(
        cls,
        function: Callable[..., Any],
        num_features: int,
        weight_shapes: Mapping[str, int | Sequence[int]] | None = None,
        *,
        wires: int | Iterable[Hashable] | None = None,
    ) -> Self:
        """Return the big-endian circuit of a PennyLane quantum function or QNode, which is traced once.

        Args:
            function: It is called as `function(inputs, **weights)`, with symbols for one row and for the weights.
            num_features: The length of a row.
            weight_shapes: The shape of each weight argument by its name, as for `TorchLayer`.
            wires: The labels of the qubits, in order. The default is the device's, else the order of `default.qubit`.
        """
        require("pennylane")
        from qumat_qdp._circuits.from_pennylane import imported

        return cls._holding(imported(function, num_features, weight_shapes or {}, wires))

    def to_qiskit(self) -> Any:
        """Return a Qiskit `QuantumCircuit` with the same qubits, and a `ParameterVector` for the row and each block."""
        require("qiskit")
        from qumat_qdp._circuits.to_qiskit import exported

        return exported(self._builder)

    def __eq__(self, other: object) -> bool:
        return self._content() == other._content() if isinstance(other, Circuit) else NotImplemented

    def _content(self) -> tuple[object, ...]:
        # Unlike the core's circuit, this does not depend on the order in which blocks of weights were declared.
        p = self._builder
        sizes = p.num_qubits, p.num_features, p.weight_shapes
        return sizes, p.order, p.start, p.observables, p.dropped, p.core.gates(), p.nodes()

    def __str__(self) -> str:
        return ("" if self.start is None else f"start: {self.start}\n") + self._builder.core.drawing()

    def __repr__(self) -> str:
        start = "" if self.start is None else f", start={self.start!r}"
        return (
            f"<Circuit num_qubits={self.num_qubits}, gates={len(self)}, order={self.order!r}{start}, "
            f"num_features={self.num_features}, weight_shapes={self.weight_shapes}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        builder = self._builder
        return {
            "version": FORMAT_VERSION,
            "num_qubits": builder.num_qubits,
            "order": builder.order,
            "start": builder.start,
            "num_features": builder.num_features,
            "weight_shapes": builder.weight_shapes,
            "nodes": builder.nodes(),
            "gates": builder.core.gates(),
            "observables": builder.observables,
            "dropped": builder.dropped,
            "wires": builder.wires,
            "attributes": {name: value for name, value in vars(self).items() if name != "_builder"},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["version"])
        builder = Builder(state["num_qubits"], state["order"], state["start"])
        builder.observables, builder.wires = state["observables"], state["wires"]
        if builder.observables and state["version"] < 3:
            builder.observables = tuple(map(from_masks, state["observables"]))
        builder.dropped = state.get("dropped", ())
        angles = rebuilt(state["nodes"])
        gates = (Gate(name, tuple(angles[node] for node in nodes), *rest) for name, nodes, *rest in state["gates"])
        builder.extend(gates, state["num_features"], state["weight_shapes"])
        vars(self).update(state["attributes"], _builder=builder)
