// From states and the sums of Pauli words to what a caller reads out.
#pragma once
#include "../sums.cuh"
#include "random.cuh"

// A thread for each output of each row.
template <typename Real>
INLINE void circuit_combine(const WithTables<Combine>& all) {
  const Combine& args = all.args;
  const Combination& matrix = all.tables.combinations[args.transposed];
  const u64 row = thread_number() / args.num_outputs;
  const u32 output = thread_number() % args.num_outputs;
  if (row >= args.count) return;
  const Real* inputs = static_cast<const Real*>(args.inputs) + row * args.num_partials * args.num_inputs;
  double sum = 0;
  for (u32 at = matrix.starts[output]; at < matrix.starts[output + 1]; at++) {
    const Weighted entry = matrix.entries[at];
    const double input = total(inputs + entry.input, args.num_partials, args.num_inputs);
    sum += entry.coefficient * (entry.is_identity && !isnan(input) ? 1 : input);
  }
  static_cast<Real*>(args.outputs)[row * args.output_stride + output] = Real(sum);
}

// A thread for each word of each row.
template <typename Real>
INLINE void circuit_estimate(const WithTables<Estimate>& all) {
  const Estimate& args = all.args;
  const u64 row = thread_number() / args.num_words;
  const u32 word = thread_number() % args.num_words;
  if (row >= args.draws.count) return;
  Real* sums = static_cast<Real*>(args.sums) + row * args.num_partials * args.num_words + word;
  const double chance = (1 + total(sums, args.num_partials, args.num_words)) / 2, shots = double(args.draws.shots);
  const u64 key = hash(key_of_row(args.draws, row), all.tables.word_keys[word]);
  sums[0] = Real(2 * binomial(key, shots, chance) / shots - 1);
  for (u32 partial = 1; partial < args.num_partials; partial++) sums[u64(partial) * args.num_words] = 0;
}

// A thread for each sum. Neighbouring threads read neighbouring amplitudes, as a sum runs over high bits.
template <typename Real>
INLINE void circuit_marginal(const WithTables<Marginal>& all) {
  const Marginal& args = all.args;
  const u32 bits = args.num_qubits - __popc(args.summed);
  const u64 row = thread_number() >> bits;
  if (row >= args.count) return;
  u32 rest = u32(thread_number()), index = 0, target = 0;
  for (u32 bit = 0; bit < args.num_qubits; bit++) {
    if (args.summed >> bit & 1) continue;
    if (rest & 1) index |= 1u << bit, target |= args.steps[bit];
    rest >>= 1;
  }
  const auto* state = static_cast<const Complex<Real>*>(args.states) + (row << args.num_qubits);
  double sum = 0;
#pragma unroll 4
  for (u32 left = 1u << __popc(args.summed), offset = 0; left > 0;
       left--, offset = (offset - args.summed) & args.summed) {
    const Complex<Real> amplitude = load(state + (index | offset));
    const Complex<Real> other = args.flips ? load(state + ((index | offset) ^ args.flips)) : amplitude;
    sum += fma(amplitude.re, other.re, amplitude.im * other.im);
  }
  static_cast<Real*>(args.probabilities)[row << bits | target] = Real(sum);
}

// A thread for each amplitude.
template <typename Real>
INLINE void circuit_marginal_backward(const WithTables<Marginal>& all) {
  const Marginal& args = all.args;
  const u64 index = thread_number(), row = index >> args.num_qubits;
  if (row >= args.count) return;
  u32 outcome = 0;
  for (u32 bit = 0; bit < args.num_qubits; bit++) outcome |= index >> bit & 1 ? args.steps[bit] : 0;
  const Real gradient =
      static_cast<const Real*>(args.probabilities)[row << args.outcome_bits | (outcome & low_mask(args.outcome_bits))];
  store(static_cast<Complex<Real>*>(args.adjoints) + index,
        load(static_cast<const Complex<Real>*>(args.states) + (index ^ args.flips)) * (2 * gradient));
}

// A thread for each shot of each row.
template <typename Real>
INLINE void circuit_sample(const WithTables<Sample>& all) {
  const Sample& args = all.args;
  const u64 row = thread_number() / args.draws.shots;
  if (row >= args.draws.count) return;
  const int top = (args.outcome_bits - 1) / TREE_BITS;
  double left = uniform(key_of_row(args.draws, row), thread_number() % args.draws.shots);
  u32 outcome = 0;
  for (int level = top; level >= 0; level--) {
    const u32 bits = args.outcome_bits - level * TREE_BITS, count = 1u << min(bits, TREE_BITS);
    const Real* sums = static_cast<const Real*>(args.tree[level]) + (row << bits) + (outcome << TREE_BITS);
    if (level == top) left *= total(sums, count, 1);
    // If rounding puts the draw past the total, the last branch with a nonzero probability is taken.
    u32 chosen = 0;
    double before = 0, sum = 0;
    for (u32 branch = 0; branch < count && sum <= left; sum += sums[branch++]) {
      if (sums[branch] > 0) chosen = branch, before = sum;
    }
    outcome = outcome << TREE_BITS | chosen, left -= before;
  }
  static_cast<i64*>(args.results)[thread_number()] = outcome;
}

// A thread for each outcome of each row. It follows the shots down a binary tree, and each node's draw is made alike
// by all the threads below it.
template <typename Real>
INLINE void circuit_frequencies(const WithTables<Sample>& all) {
  const Sample& args = all.args;
  const u64 row = thread_number() >> args.outcome_bits;
  if (row >= args.draws.count) return;
  const u32 outcome = u32(thread_number()) & low_mask(args.outcome_bits);
  const u64 key = key_of_row(args.draws, row);
  double shots = double(args.draws.shots);
  for (int bit = args.outcome_bits - 1; bit >= 0 && shots > 0; bit--) {
    const u32 level = bit / TREE_BITS, within = bit % TREE_BITS, node = outcome >> bit >> 1;
    const Real* sums = static_cast<const Real*>(args.tree[level]) + (row << (args.outcome_bits - level * TREE_BITS)) +
                       (node << (within + 1));
    const double low = total(sums, 1u << within, 1), high = total(sums + (1u << within), 1u << within, 1);
    const u64 place = (1u << (args.outcome_bits - bit - 1)) | node;
    const double ones = binomial(hash(key, place), shots, high / (low + high));
    shots = outcome >> bit & 1 ? ones : shots - ones;
  }
  static_cast<Real*>(args.results)[thread_number()] = Real(shots / double(args.draws.shots));
}

// The part of an amplitude's index that a line or a column of a density matrix stands for.
INLINE u32 index_of_line(const PartialTrace& args, u32 line) {
  u32 index = 0;
  for (u32 bit = 0; bit < args.matrix_bits; bit++) index |= line >> bit & 1 ? args.kept[bit] : 0;
  return index;
}

// A thread for each partial sum of each entry. Neighbouring threads have the same entry, and so read neighbours.
template <typename Real>
INLINE void circuit_partial_trace(const WithTables<PartialTrace>& all) {
  const PartialTrace& args = all.args;
  const u32 partial_bits = __popc(args.of_partials), entry_bits = 2 * args.matrix_bits;
  const u64 row = thread_number() >> (partial_bits + entry_bits);
  if (row >= args.count) return;
  const u32 partial = u32(thread_number()) & low_mask(partial_bits);
  const u32 entry = u32(thread_number() >> partial_bits) & low_mask(entry_bits);
  u32 first = 0;
  for (u32 bits = args.of_partials, rest = partial; bits; bits &= bits - 1, rest >>= 1) {
    if (rest & 1) first |= bits & -bits;
  }
  const u32 left = first | index_of_line(args, entry >> args.matrix_bits), right = first | index_of_line(args, entry);
  const auto* state = static_cast<const Complex<Real>*>(args.states) + (row << args.num_qubits);
  Complex<double> sum{};
#pragma unroll 4
  for (u32 count = 1u << __popc(args.summed), offset = 0; count > 0;
       count--, offset = (offset - args.summed) & args.summed) {
    sum = sum + rounded<double>(load(state + (left | offset)) * conjugate(load(state + ((right | offset) ^ args.flips))));
  }
  store(static_cast<Complex<Real>*>(args.matrices) + row * args.row_stride + (u64(partial) << entry_bits | entry),
        rounded<Real>(sum));
}

// A thread for each amplitude.
template <typename Real>
INLINE void circuit_partial_trace_backward(const WithTables<PartialTrace>& all) {
  const PartialTrace& args = all.args;
  const u64 row = thread_number() >> args.num_qubits;
  if (row >= args.count) return;
  const u32 index = u32(thread_number()) & low_mask(args.num_qubits), bits = args.matrix_bits;
  u32 line = 0;
  for (u32 bit = 0; bit < bits; bit++) line |= u32((index & args.kept[bit]) != 0) << bit;
  const bool counts = (index & ~args.summed) == index_of_line(args, line);
  const auto* state = static_cast<const Complex<Real>*>(args.states) + (row << args.num_qubits);
  const auto* gradient = static_cast<const Complex<Real>*>(args.matrices) + row * args.row_stride;
  auto* adjoint = static_cast<Complex<Real>*>(args.adjoints) + thread_number();
  Complex<double> sum{};
  if (args.adds) sum = rounded<double>(load(adjoint));
  // The columns come in the order of a Gray code, in which each differs from the last in one bit.
  u32 column = 0, other = (index & args.summed) ^ args.flips;
  for (u32 step = 1; counts; step++) {
    const auto factor = load(gradient + (line << bits | column)) + conjugate(load(gradient + (column << bits | line)));
    sum = sum + rounded<double>(factor * load(state + other));
    if (step >> bits) break;
    const u32 bit = __ffs(step) - 1;
    column ^= 1u << bit, other ^= args.kept[bit];
  }
  store(adjoint, rounded<Real>(sum));
}
