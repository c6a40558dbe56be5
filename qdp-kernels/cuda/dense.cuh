// The dense family: a padded row over its norm, and the gradient of that.
//
// A row is read once and held in registers while a group of threads, a block or a cluster sums its
// squares. A longer row is read twice: sum each tile, total each row, scale each tile.
#pragma once
#include "rows.cuh"
#include "sums.cuh"

// Squares of float64 values may overflow or vanish, so such values are first multiplied by 2^(-600 level). Float32
// values need no level, since they are squared and summed in float64.
template <bool LEVELLED, bool WITH_DOT>
struct RowSums {
  double squares;
  double dot;  // Re <row, gradient of the states>
  int level;

  INLINE double prescale() const { return !LEVELLED || level == 0 ? 1 : level > 0 ? 0x1p-600 : 0x1p600; }

  INLINE RowSums raised_to(int target) const {
    const double factor = level == target ? 1 : level + 1 == target ? 0x1p-600 : 0;
    return {squares * factor * factor, dot * factor, target};
  }

  INLINE friend RowSums operator+(RowSums a, RowSums b) {
    if (LEVELLED && a.level != b.level) {
      const int level = max(a.level, b.level);
      a = a.raised_to(level), b = b.raised_to(level);
    }
    return {a.squares + b.squares, WITH_DOT ? a.dot + b.dot : 0, LEVELLED ? a.level : 0};
  }

  INLINE friend RowSums from_lane_xor(RowSums sums, u32 mask) {
    return {from_lane_xor(sums.squares, mask), WITH_DOT ? from_lane_xor(sums.dot, mask) : 0,
            LEVELLED ? int(from_lane_xor(u32(sums.level), mask)) : 0};
  }
};

// One over the norm of the prescaled row, or NaN if the row is bad.
template <typename Sums>
INLINE double inverse_norm(const Sums& sums, const Dense& args) {
  const double inverse = rsqrt(sums.squares), norm = sums.level == 0 ? sums.squares * inverse : 0;
  return sums.squares > 0 && isfinite(sums.squares) && fabs(norm - 1) <= args.norm_tolerance ? inverse : not_a_number();
}

// Between launches, each tile keeps its own sums. The first tile of a span also keeps the span's total.
template <typename Sums>
INLINE Sums& sums_of_tile(const Dense& args, u64 row, u32 tile, bool of_span = false) {
  return reinterpret_cast<Sums*>(args.sums + (row * args.tiles_per_row + tile) * args.sums_stride)[of_span];
}

// Totals the sums of each row's launched tiles, and gives that total to all of the row's tiles. A block takes a span of
// tiles, one for each thread. A row of several spans needs a launch in the Sum stage first, to total each span.
INLINE void dense_totals_of_rows(const Dense& args) {
  using Sums = RowSums<true, true>;
  static_assert(2 * sizeof(Sums) == DENSE_SUMS_BYTES);
  const u32 spans = (args.tiles_per_row - 1) / blockDim.x + 1, row = blockIdx.x / spans;
  const u32 tile = blockIdx.x % spans * blockDim.x + threadIdx.x;
  const bool adds_spans = spans > 1 && args.stage != DenseStage::Sum;
  Sums total{0, 0, -1};
  if (adds_spans && threadIdx.x < spans) total = sums_of_tile<Sums>(args, row, threadIdx.x * blockDim.x, true);
  if (!adds_spans && tile < args.launched_tiles) total = sums_of_tile<Sums>(args, row, tile);
  total = group_sum(total, args.group_bits);
  if (args.stage == DenseStage::Sum) {
    if (threadIdx.x == 0) sums_of_tile<Sums>(args, row, tile, true) = total;
    return;
  }
  if (tile < args.tiles_per_row) sums_of_tile<Sums>(args, row, tile) = total;
  if (tile == 0 && isnan(inverse_norm(total, args))) report_bad_row(args.batch.status, row);
}

// A thread's share of a row: PACKS runs of RUN columns that start `step` apart, each of PARTS reals.
template <typename Held, int PACKS, int RUN, int PARTS>
struct Share {
  Held values[PACKS][RUN][PARTS];
  u32 first, step;

  template <typename Visit>
  INLINE void for_each(Visit visit) {
#pragma unroll
    for (int pack = 0; pack < PACKS; pack++) {
#pragma unroll
      for (int i = 0; i < RUN; i++) {
#pragma unroll
        for (int part = 0; part < PARTS; part++) visit(values[pack][i][part], first + pack * step + i, part, pack, i);
      }
    }
  }

  INLINE void read(const Rows& rows, u64 row, Complex<double> pad) {
    const char* start = rows.start + i64(row) * rows.row_stride;
    const Held padding[2] = {Held(pad.re), Held(pad.im)};
    using Run = Pack<Held, RUN * PARTS>;
    constexpr DType AS_HELD = sizeof(Held) == 4 ? DType::Float32 : PARTS == 1 ? DType::Float64 : DType::Complex128;
    if (first >= rows.width) {
      for_each([&](Held& value, u32, int part, int, int) { value = padding[part]; });
    } else if (rows.axes > 1 || is_complex(rows.dtype) != (PARTS == 2)) {
      for_each([&](Held& value, u32 column, int part, int, int) {
        const Complex<double> any = column < rows.width ? read_any(rows, row, column) : pad;
        value = Held(part ? any.im : any.re);
      });
    } else if (rows.dtype == AS_HELD && rows.strides[0] == PARTS * sizeof(Held)) {
      const Held* held = reinterpret_cast<const Held*>(start);
      if (is_aligned(start, alignof(Run)) && first + (PACKS - 1) * step + RUN <= rows.width) {
        Run runs[PACKS];
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
          runs[pack] = *reinterpret_cast<const Run*>(held + u64(first + pack * step) * PARTS);
        }
        for_each([&](Held& value, u32, int part, int pack, int i) { value = runs[pack].values[i * PARTS + part]; });
      } else {
        for_each([&](Held& value, u32 column, int part, int, int) {
          value = column < rows.width ? held[u64(column) * PARTS + part] : padding[part];
        });
      }
    } else {
      const u32 part_bytes = rows.dtype == DType::Complex64 ? 4 : 8;
      with_stored_type<Held>(rows.dtype, [&](auto stored) {
        // With no branch around them, the loads are all in flight at once.
        for_each([&](Held& value, u32 column, int part, int, int) {
          const char* address = start + i64(min(column, rows.width - 1)) * rows.strides[0] + part * part_bytes;
          const Held found = stored.template read<Held>(address);
          value = column < rows.width ? found : padding[part];
        });
      });
    }
  }
};

// Each thread holds HELD_BYTES of its row as `Held`, which must hold the input exactly.
template <bool BACKWARD, typename Real, typename Held, int PARTS, int HELD_BYTES>
INLINE void dense(const Dense& args) {
  using Amplitudes = Pack<Complex<Real>>;
  using Sums = RowSums<sizeof(Held) == 8, BACKWARD>;
  constexpr int RUN = Amplitudes::SIZE, PACKS = HELD_BYTES / (sizeof(Held) * RUN * PARTS);
  const Batch& batch = args.batch;

  // Scaling runs backwards, so that it starts on the input that summing left in the cache.
  const u32 block = args.stage == DenseStage::Scale ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const u64 group = (u64(block) * blockDim.x + threadIdx.x) >> args.group_bits;
  const u32 lane = threadIdx.x & low_mask(args.group_bits), size = 1u << batch.num_qubits;
  const u32 tile = args.launched_tiles == 1 ? 0 : block % args.launched_tiles;
  const u64 own_row = args.launched_tiles == 1 ? group : block / args.launched_tiles;
  const u64 row = min(own_row, batch.rows.count - 1);
  Complex<Real>* states = static_cast<Complex<Real>*>(batch.states) + (row << batch.num_qubits);

  Share<Held, PACKS, RUN, PARTS> share;
  share.step = RUN << args.group_bits;
  share.first = tile * PACKS * share.step + lane * RUN;
  share.read(batch.rows, row, args.pad);
  // A state may be smaller than one share.
  if (PACKS * RUN > size) {
    share.for_each([&](Held& value, u32 column, int, int, int) { value = column < size ? value : 0; });
  }

  Real incoming[PACKS][RUN][PARTS];
  if constexpr (BACKWARD) {
    share.for_each([&](Held&, u32 column, int part, int pack, int i) {
      incoming[pack][i][part] = column < size ? reinterpret_cast<const Real*>(states + column)[part] : 0;
    });
  }

  Sums sums{};
  if (args.stage == DenseStage::Scale) {
    sums = sums_of_tile<Sums>(args, row, tile);
    __syncthreads();  // The sums may lie in the tile that is about to be written.
  } else {
    const auto sum_at_level = [&](int level) {
      sums = {0, 0, level};
      const double prescale = sums.prescale();
      share.for_each([&](Held& value, u32, int part, int pack, int i) {
        const double scaled = value * prescale;
        sums.squares = fma(scaled, scaled, sums.squares);
        if constexpr (BACKWARD) sums.dot = fma(scaled, double(incoming[pack][i][part]), sums.dot);
      });
    };
    sum_at_level(0);
    if (sizeof(Held) == 8 && (sums.squares < 0x1p-900 || sums.squares > 0x1p900)) {
      sum_at_level(sums.squares < 1 ? -1 : 1);
    }
    sums = cluster_sum(group_sum(sums, args.group_bits), args.cluster_bits);
    if (args.stage == DenseStage::Sum) {
      if (lane == 0) sums_of_tile<Sums>(args, row, tile) = sums;
      return;
    }
  }

  const double inverse = inverse_norm(sums, args);
  if (isnan(inverse) && args.stage == DenseStage::Whole && share.first == 0 && row == own_row) {
    report_bad_row(batch.status, row);
  }
  // One over a float32 norm may be outside float32's range, so it is applied as two factors.
  const double prescale = sizeof(Held) == 8    ? sums.prescale()
                          : inverse > 0x1p100  ? 0x1p64
                          : inverse < 0x1p-100 ? 0x1p-64
                                               : 1;
  const Held first_factor = Held(prescale), second_factor = Held(sizeof(Held) == 8 ? inverse : inverse / prescale);

  if (row == own_row) {
    if constexpr (BACKWARD) {
      Real* gradient =
          static_cast<Real*>(args.gradient) + row * batch.rows.width * (is_complex(batch.rows.dtype) ? 2 : 1);
      const Held along = Held(sums.dot * inverse);
      share.for_each([&](Held& value, u32 column, int part, int pack, int i) {
        const Held across = incoming[pack][i][part] - value * first_factor * second_factor * along;
        const Real result = Real(across * second_factor * first_factor);
        if (column >= batch.rows.width) return;
        if (PARTS == 2 && is_complex(batch.rows.dtype)) gradient[2 * u64(column) + part] = result;
        else if (part == 0) gradient[column] = result;
      });
    } else {
      const bool aligned = is_aligned(states, 16);
      const Real zero = Real(second_factor * 0);  // NaN in a bad row
#pragma unroll
      for (int pack = 0; pack < PACKS; pack++) {
        Amplitudes amplitudes;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
          const auto scaled = [&](int part) {
            return Real(share.values[pack][i][part] * first_factor * second_factor);
          };
          amplitudes.values[i] = {scaled(0), PARTS == 2 ? scaled(PARTS - 1) : zero};
        }
        const u32 column = share.first + pack * share.step;
        if (column < size) store_pack<Caching::Normal>(states + column, amplitudes, aligned);
      }
    }
  }
  leave_cluster(args.cluster_bits);
}
