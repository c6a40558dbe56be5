// Looks for values that may make a row bad, so that a call can return before its states are written.
#pragma once
#include "rows.cuh"

// Reports row 0 if any value is outside the range. A thread takes one column of a few rows.
INLINE void precheck_rows(const Precheck& args) {
  static_assert(Column::RUN == PRECHECK_ROWS_PER_THREAD);
  const Rows& rows = args.batch.rows;
  const u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x, first = index / rows.width * Column::RUN;
  if (first >= rows.count) return;
  // Rows past the end read as 0, which is in every range.
  Column column(rows, first, 1, index % rows.width);
  column.read_run(u32(min(rows.count - first, u64(Column::RUN))));
  bool good = true;
#pragma unroll
  for (const double value : column.values) {
    good &= fabs(value) < args.bound && (!args.whole || (value >= 0 && value == rint(value)));
  }
  if (!good) report_bad_row(args.batch.status, 0);
}
