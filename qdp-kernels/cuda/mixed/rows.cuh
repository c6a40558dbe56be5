// A row's part of the arrays that all the kernels of a mixed state share.
#pragma once
#include "../rows.cuh"
#include "../sums.cuh"

#define EACH_OF_FOUR(i) _Pragma("unroll") for (u32 i = 0; i < 4; i++)

// The read-out's arrays may have another precision than the states.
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

template <typename Real>
INLINE Real* entries_of(const RowTables& rows, u64 row) {
  return static_cast<Real*>(rows.entries) + row * rows.num_entries;
}

// The first of a sensitivity's partial sums.
template <typename Real>
INLINE const Real* partials_of(const RowTables& rows, u64 row, u32 sensitivity) {
  return static_cast<const Real*>(rows.sensitivities) + row * rows.num_partials * rows.num_sensitivities + sensitivity;
}
