// The 2-vector of one qubit in the product family, in float64 whatever the states' precision.
#pragma once
#include "rows.cuh"

template <typename Real>
struct alignas(16) Qubit {
  Complex<Real> amplitude[2];
};

template <typename Real>
INLINE Qubit<Real> rounded(const Qubit<double>& qubit) {
  return {{rounded<Real>(qubit.amplitude[0]), rounded<Real>(qubit.amplitude[1])}};
}

// The value of a qubit, and its derivative by the qubit's input.
struct QubitAndDerivative {
  Qubit<double> value, derivative;
};

template <bool WITH_DERIVATIVE>
INLINE QubitAndDerivative rotated_qubit(const Product& args, double angle) {
  double sine, cosine;
  sincos(angle, &sine, &cosine);
  const auto gate = [&](int to, int from) {
    return args.constant[to][from] + args.cosine[to][from] * cosine + args.sine[to][from] * sine;
  };
  const auto gate_derivative = [&](int to, int from) {
    return (args.sine[to][from] * cosine + args.cosine[to][from] * -sine) * args.scale;
  };
  const auto apply = [](auto matrix, int to, const Qubit<double>& qubit) {
    return multiply_add(matrix(to, 0), qubit.amplitude[0], matrix(to, 1) * qubit.amplitude[1]);
  };
  Qubit<double> value{{gate(0, 0), gate(1, 0)}}, derivative{{gate_derivative(0, 0), gate_derivative(1, 0)}};
#pragma unroll 1
  for (u32 repeat = 1; repeat < args.repeats; repeat++) {
    if constexpr (WITH_DERIVATIVE) {
      derivative = {{apply(gate, 0, derivative) + apply(gate_derivative, 0, value),
                     apply(gate, 1, derivative) + apply(gate_derivative, 1, value)}};
    }
    value = {{apply(gate, 0, value), apply(gate, 1, value)}};
  }
  return {value, derivative};
}

// The column that decides this bit of a state. A column beyond the width of the rows reads as 0.
INLINE u32 column_of_bit(const Product& args, u32 bit) {
  return args.source == ProductSource::Index ? 0 : qubit_of_bit(args.batch, bit);
}

INLINE double input_of_bit(const Product& args, u64 row, u32 bit) {
  const u32 column = column_of_bit(args, bit);
  return column < args.batch.rows.width ? read_real(args.batch.rows, row, column) : 0;
}

// A bad input gives NaN, which then reaches every amplitude of the row.
INLINE Qubit<double> qubit_from(const Product& args, double input, u32 bit) {
  if (args.source == ProductSource::Rotations) return rotated_qubit<false>(args, args.scale * input).value;
  const bool is_index = args.source == ProductSource::Index;
  const u32 whole = input >= 0 && input < (is_index ? 1u << args.batch.num_qubits : 2) ? u32(input) : 0;
  const double one = whole == input ? (whole >> (is_index ? bit : 0)) & 1 : not_a_number();
  return {{{1 - one, 0}, {one, 0}}};
}
