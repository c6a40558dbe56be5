// From states and the sums of Pauli words to what a caller reads out.
#pragma once
#include "../sums.cuh"

INLINE u64 thread_number() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

// SplitMix64, as in qdp-core/src/base/random.rs.
INLINE u64 hash(u64 key, u64 counter) {
  u64 x = key + (counter + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

INLINE double uniform(u64 key, u64 counter) { return double(hash(key, counter) >> 11) * 0x1p-53; }

INLINE u64 key_of_row(const Draws& draws, u64 row) { return hash(hash(draws.seed, 2), draws.first_row + row); }

template <typename Real>
INLINE double total(const Real* partials, u32 num_partials, u32 stride) {
  double sum = 0;
  for (u32 partial = 0; partial < num_partials; partial++) sum += partials[u64(partial) * stride];
  return sum;
}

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

// A warp for each word of each row.
template <typename Real>
INLINE void circuit_estimate(const WithTables<Estimate>& all) {
  const Estimate& args = all.args;
  const u64 row = thread_number() / 32 / args.num_words;
  const u32 word = thread_number() / 32 % args.num_words, lane = threadIdx.x % 32;
  if (row >= args.draws.count) return;
  Real* sums = static_cast<Real*>(args.sums) + row * args.num_partials * args.num_words + word;
  const double exact = total(sums, args.num_partials, args.num_words), chance = (1 + exact) / 2;
  const u64 key = hash(key_of_row(args.draws, row), all.tables.word_keys[word]);
  u64 ups = 0;
  for (u64 shot = lane; shot < args.draws.shots; shot += 32) ups += uniform(key, shot) < chance;
  ups = lane_sum(ups, 5);
  __syncwarp();
  if (lane >= args.num_partials || isnan(exact)) return;
  sums[u64(lane) * args.num_words] = lane ? 0 : Real(2 * double(ups) / double(args.draws.shots) - 1);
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
  args.outcomes[thread_number()] = outcome;
}
