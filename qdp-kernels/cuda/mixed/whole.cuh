// The kernels that take whole states in memory, between the passes.
#pragma once
#include "rows.cuh"

// A thread for each value of the packed array.
template <typename Real>
INLINE void mixed_unfold(const WithMixed<Unfold>& all) {
  const Unfold& args = all.args;
  const u64 index = thread_number(), row = index >> args.index_bits;
  if (row >= args.count) return;
  u32 address = args.first, transposed = args.first;
  for (u32 bit = 0; bit < args.index_bits; bit++) {
    if (index >> bit & 1) address |= args.steps[0][bit], transposed |= args.steps[1][bit];
  }
  const Real* state = static_cast<const Real*>(args.states) + (row << args.address_bits);
  const Real value = state[address];
  if (!args.is_complex) return write_either(args.packed, index, args.is_single, args.clamps && value < 0 ? 0 : value);
  write_either(args.packed, 2 * index, args.is_single, (value + state[transposed]) / 2);
  write_either(args.packed, 2 * index + 1, args.is_single, (value - state[transposed]) / 2);
}

// A thread for each value of the state.
template <typename Real>
INLINE void mixed_fold(const WithMixed<Unfold>& all) {
  const Unfold& args = all.args;
  const u64 row = thread_number() >> args.address_bits;
  if (row >= args.count) return;
  const u32 address = u32(thread_number()) & low_mask(args.address_bits);
  double value = 0;
  if ((address & ~args.spanned) == args.first) {
    u32 index = 0, transposed = 0;
    for (u32 bit = 0; bit < args.index_bits; bit++) {
      index |= u32((address & args.steps[0][bit]) != 0) << bit;
      transposed |= u32((address & args.steps[1][bit]) != 0) << bit;
    }
    const auto part = [&](u32 at, u32 which) {
      return read_either(args.packed, ((row << args.index_bits | at) << args.is_complex) + which, args.is_single);
    };
    value = part(index, 0);
    if (args.is_complex) value = (value + part(index, 1) + part(transposed, 0) - part(transposed, 1)) / 2;
  }
  static_cast<Real*>(args.states)[thread_number()] = Real(value);
}

// Calls visit(value) for each value that one coefficient of a row's trace is the sum of.
template <typename Visit>
INLINE void for_each_in_trace(const Normalize& args, u64 row, u32 coefficient, Visit visit) {
  double* state = args.states + (row << args.address_bits) + (coefficient << args.first_tangent);
  u32 offset = 0;
  do visit(state[offset]);
  while ((offset = (offset - args.summed) & args.summed) != 0);
}

// A thread for each row.
INLINE void mixed_normalize(const WithMixed<Normalize>& all) {
  const Normalize& args = all.args;
  const u64 row = thread_number();
  if (row >= args.rows.count) return;
  const u32 count = 1u << args.num_tangents;
  double *entries = entries_of<double>(args.rows, row) + args.entry, *trace = entries + count;
  for (u32 set = 0; set < count; set++) {
    double sum = 0;
    for_each_in_trace(args, row, set, [&](double value) { sum += value; });
    trace[set] = sum;
  }
  const bool is_good = trace[0] > args.least;
  if (!is_good) refuse_row(args.rows.heads, all.status, row);
  entries[0] = is_good ? 1 / trace[0] : not_a_number();
  // The logarithm's derivative by the set's lowest tangent, times the trace, is the trace's.
  for (u32 set = 1; set < count; set++) {
    const u32 others = set & (set - 1);
    double sum = trace[set];
    for (u32 part = others; part; part = (part - 1) & others) sum += entries[set ^ part] * trace[part];
    entries[set] = -sum * entries[0];
  }
}

INLINE void mixed_normalize_backward(const WithMixed<Normalize>& all) {
  const Normalize& args = all.args;
  const u64 row = thread_number();
  if (row >= args.rows.count) return;
  const u32 count = 1u << args.num_tangents;
  double *entries = entries_of<double>(args.rows, row) + args.entry, *trace = entries + count, *of_trace = trace + count;
  for (u32 set = count; set-- > 0;) {
    const double* partials = partials_of<double>(args.rows, row, args.sensitivity + set);
    double sum = -total(partials, args.rows.num_partials, args.rows.num_sensitivities) * (set ? 1 : entries[0]);
    const u32 others = (count - 1) ^ set;
    for (u32 part = others; part; part = (part - 1) & others) sum -= of_trace[set | part] * trace[part];
    of_trace[set] = sum *= entries[0];
    for_each_in_trace(args, row, set, [&](double& value) { value += sum; });
  }
}
