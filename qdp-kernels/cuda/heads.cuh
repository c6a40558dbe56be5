// A row's values, and the first entries of its table, for the kernels that serve both precisions of a read-out.
#pragma once
#include "rows.cuh"
#include "sums.cuh"

// The read-out's arrays are in its own precision.
INLINE double read_either(const void* values, u64 index, bool is_single) {
  return is_single ? static_cast<const float*>(values)[index] : static_cast<const double*>(values)[index];
}

template <typename Real>
INLINE void write_either(void* values, u64 index, bool is_single, Real value) {
  if (is_single) static_cast<float*>(values)[index] = float(value);
  else static_cast<double*>(values)[index] = value;
}

INLINE double head_of(const RowHeads& heads, u64 row, u32 entry) {
  return read_either(heads.start, row * heads.stride + entry, heads.is_single);
}

INLINE void refuse_row(const RowHeads& heads, const Status& status, u64 row) {
  write_either(heads.start, row * heads.stride, heads.is_single, not_a_number());
  report_bad_row(status, row);
}

// `args` has the two levels' arrays.
template <typename Args>
INLINE double value_of(const Source& source, const Args& args, u64 row) {
  if (source.slot & IS_SHARED) return args.shared_values[source.slot ^ IS_SHARED];
  return args.values[row * args.num_values + source.slot];
}

// Where the derivative by a source goes, if anywhere.
template <typename Args>
INLINE double* derivative_of(const Source& source, const Args& args, u64 row) {
  const u32 target = source.derivative;
  if (target == NONE) return nullptr;
  if (target & IS_SHARED) return args.exports + row * args.num_exports + (target ^ IS_SHARED);
  return args.uses + row * args.num_uses + target;
}
