// Reads input rows of any type and layout, and reports bad ones.
#pragma once
#include <cuda_fp16.h>

#include "args.cuh"

struct Bool {
  unsigned char byte;
  INLINE explicit operator float() const { return byte != 0; }
};

struct BFloat16 {
  unsigned short bits;
  INLINE explicit operator float() const { return __uint_as_float(u32(bits) << 16); }
};

template <typename T>
struct Stored {
  template <typename Held>
  INLINE static Held read(const char* address) {
    const T value = *reinterpret_cast<const T*>(address);
    if constexpr (sizeof(T) <= 2) return Held(float(value));
    else return Held(value);
  }
};

// Calls `use` with the `Stored` of a type, or of its parts if it is complex. With `Held` float, the
// type must be one that float holds exactly.
template <typename Held, typename Use>
INLINE void with_stored_type(DType dtype, Use use) {
  if (dtype == DType::Float32 || dtype == DType::Complex64) return use(Stored<float>{});
  if constexpr (sizeof(Held) == 8) {
    if (dtype >= DType::Float64) return use(Stored<double>{});
    if (dtype == DType::Int64) return use(Stored<i64>{});
    if (dtype == DType::UInt64) return use(Stored<u64>{});
    if (dtype == DType::Int32) return use(Stored<int>{});
    if (dtype == DType::UInt32) return use(Stored<u32>{});
  }
  if (dtype == DType::UInt8) return use(Stored<unsigned char>{});
  if (dtype == DType::Float16) return use(Stored<__half>{});
  if (dtype == DType::BFloat16) return use(Stored<BFloat16>{});
  if (dtype == DType::Int8) return use(Stored<signed char>{});
  if (dtype == DType::UInt16) return use(Stored<unsigned short>{});
  if (dtype == DType::Int16) return use(Stored<short>{});
  use(Stored<Bool>{});
}

INLINE bool is_complex(DType dtype) { return dtype == DType::Complex64 || dtype == DType::Complex128; }

// Reads one value of any type and layout. It is slow, so callers handle the usual cases themselves.
__device__ __noinline__ Complex<double> read_any(const Rows& rows, u64 row, u32 column) {
  const char* address = rows.start + i64(row) * rows.row_stride;
#pragma unroll 1
  for (u32 axis = 0; axis + 1 < rows.axes; axis++) {
    address += i64(column % rows.lengths[axis]) * rows.strides[axis];
    column /= rows.lengths[axis];
  }
  address += i64(column) * rows.strides[rows.axes - 1];
  Complex<double> value{};
  with_stored_type<double>(rows.dtype, [&](auto stored) { value.re = stored.template read<double>(address); });
  if (rows.dtype == DType::Complex64) value.im = reinterpret_cast<const float*>(address)[1];
  if (rows.dtype == DType::Complex128) value.im = reinterpret_cast<const double*>(address)[1];
  return value;
}

INLINE double read_real(const Rows& rows, u64 row, u32 column) {
  const char* address = rows.start + i64(row) * rows.row_stride + i64(column) * rows.strides[0];
  if (rows.axes == 1 && rows.dtype == DType::Float32) return *reinterpret_cast<const float*>(address);
  if (rows.axes == 1 && rows.dtype == DType::Float64) return *reinterpret_cast<const double*>(address);
  return read_any(rows, row, column).re;
}

// Walks down one column, `step` rows at a time. A load takes long while memory is busy with writes, so a
// run of them is in flight at once.
struct Column {
  static constexpr u32 RUN = 4;
  const Rows& rows;
  u64 row;
  u32 step, column;
  const char* address;
  i64 jump;
  double values[RUN] = {};

  INLINE Column(const Rows& rows, u64 row, u32 step, u32 column)
      : rows(rows),
        row(row),
        step(step),
        column(column),
        address(rows.start + i64(row) * rows.row_stride + i64(column) * rows.strides[0]),
        jump(step * rows.row_stride) {}

  // Reads the next RUN values. Those that are `reach` or more rows ahead read as 0.
  INLINE void read_run(u32 reach) {
    const auto read_as = [&](auto type) {
      decltype(type) found[RUN] = {};
#pragma unroll
      for (u32 i = 0; i < RUN; i++, address += jump) {
        if (i * step < reach) found[i] = *reinterpret_cast<const decltype(type)*>(address);
      }
#pragma unroll
      for (u32 i = 0; i < RUN; i++) values[i] = double(found[i]);
    };
    if (rows.axes == 1 && rows.dtype == DType::Float32) read_as(0.f);
    else if (rows.axes == 1 && rows.dtype == DType::Float64) read_as(0.);
    else if (rows.axes == 1 && rows.dtype == DType::Int64) read_as(0ll);
    else {
#pragma unroll
      for (u32 i = 0; i < RUN; i++, row += step) values[i] = i * step < reach ? read_any(rows, row, column).re : 0;
    }
  }

  // Takes the first value. The others move up, because registers cannot be indexed at run time.
  INLINE double next() {
    const double value = values[0];
#pragma unroll
    for (u32 i = 1; i < RUN; i++) values[i - 1] = values[i];
    return value;
  }
};

// Brings the rows of later blocks into the L2 cache, given that a block covers 2^block_bits amplitudes.
// Memory is slow to turn from writing to reading, so a few blocks fetch for many in one burst.
INLINE void prefetch_rows_ahead(const Batch& batch, u32 block_bits) {
  constexpr u32 BLOCKS_AHEAD = 256, FETCHER_BITS = 6;
  constexpr int BURST_BITS = 22;
  const Rows& rows = batch.rows;
  if (u64(rows.row_stride - 1) >= 16 * rows.width) return;
  const u32 n = batch.num_qubits, stride = u32(rows.row_stride);
  const u32 period_bits = u32(min(max(BURST_BITS + int(n - block_bits) - (32 - __clz(stride)), int(FETCHER_BITS)), 20));
  const u32 fetcher = blockIdx.x & low_mask(period_bits);
  if (fetcher >> FETCHER_BITS) return;
  const auto offset_of_share = [&](u32 share) {
    const u64 block = blockIdx.x - fetcher + BLOCKS_AHEAD + (share << (period_bits - FETCHER_BITS));
    return min((block << block_bits >> n) + (block_bits < n), rows.count - 1) * stride;
  };
  const u64 end = offset_of_share(fetcher + 1);
#pragma unroll 1
  for (u64 offset = offset_of_share(fetcher) + threadIdx.x * PREFETCH_BYTES; offset < end;
       offset += blockDim.x * PREFETCH_BYTES) {
    prefetch(rows.start + offset);
  }
}

// The qubit that is this bit of an amplitude's index.
INLINE u32 qubit_of_bit(const Batch& batch, u32 bit) { return batch.big_endian ? batch.num_qubits - 1 - bit : bit; }

INLINE void report_bad_row(const Status& status, u64 row) {
  if (status.copies) row /= status.copies;
  // Only the first report crosses the bus.
  if (status.first_bad_row && atomicMin(status.first_bad_row, status.first_row + row) == ~0ull) *status.failed = 1;
}
