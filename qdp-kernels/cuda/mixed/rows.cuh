// A row's part of the arrays that all the kernels of a mixed state share.
#pragma once
#include "../heads.cuh"

#define EACH_OF_FOUR(i) _Pragma("unroll") for (u32 i = 0; i < 4; i++)

template <typename Real>
INLINE Real* entries_of(const RowTables& rows, u64 row) {
  return static_cast<Real*>(rows.entries) + row * rows.num_entries;
}

// The first of a sensitivity's partial sums.
template <typename Real>
INLINE const Real* partials_of(const RowTables& rows, u64 row, u32 sensitivity) {
  return static_cast<const Real*>(rows.sensitivities) + row * rows.num_partials * rows.num_sensitivities + sensitivity;
}
