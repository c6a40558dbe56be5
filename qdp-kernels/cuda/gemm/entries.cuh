// Reads a product's factors a step at a time, and writes its result. Four threads, a quad, share each line.
#pragma once
#include "../overlaps/planes.cuh"
#include "../sums.cuh"

constexpr u32 QUAD = 4;

// A thread's terms of a step are two pairs of neighbours, half a step apart. Any order will do that both factors share.
template <typename Real>
using Quarter = Complex<Real>[STEP / QUAD];

// Where a block, or a warp, works.
struct Share {
  u32 firsts[2], slab, first_step, end_step;

  INLINE Share(const Gemm& args, u32 number, u32 down, u32 across) {
    const u32 squares[] = {(args.left.axes[0].len - 1) / down + 1, (args.right.axes[0].len - 1) / across + 1};
    firsts[0] = number / squares[1] % squares[0] * down, firsts[1] = number % squares[1] * across;
    slab = number / squares[1] / squares[0];
    const u32 steps = (args.left.axes[1].len - 1) / STEP + 1, each = (steps - 1) / args.slabs + 1;
    first_step = min(steps, slab * each), end_step = min(steps, first_step + each);
  }
};

// A thread's quarter of each of some lines, which are APART from each other.
template <typename Real, u32 LINES, u32 APART>
struct Reader {
  const GemmMatrix& matrix;
  const bool has_pairs;
  u32 of_lines[LINES], of_term;
  Quarter<Real> terms[LINES];

  // `own` is the thread's first line after `first`, and is less than APART. Lines past the end repeat the first.
  INLINE Reader(const GemmMatrix& matrix, bool has_pairs, u32 first, u32 own, u32 first_step)
      : matrix(matrix), has_pairs(has_pairs) {
    const GemmAxis* axes = matrix.axes;
    const u32 of_first = combined(axes[0].steps, first), of_own = combined_of_low<7>(axes[0].steps, own % APART);
#pragma unroll
    for (u32 i = 0; i < LINES; i++) {
      const u32 within = of_own ^ combined_of_low<7>(axes[0].steps, i * APART);
      of_lines[i] = of_first ^ (first + own + i * APART < axes[0].len ? within : 0);
    }
    of_term = combined(axes[1].steps, first_step * STEP) ^ combined_of_low<3>(axes[1].steps, threadIdx.x % QUAD * 2);
  }

  // Steps must be read in order. Terms past the end are 0.
  INLINE void read(u32 step) {
    const auto* start = static_cast<const Complex<Real>*>(matrix.start);
    const u32 *steps = matrix.axes[1].steps, left = matrix.axes[1].len - step * STEP;
    if (has_pairs && left >= STEP) {
#pragma unroll
      for (u32 i = 0; i < 2 * LINES; i++) {
        const u32 at = of_lines[i / 2] ^ of_term ^ (i % 2 ? steps[3] : 0);
        const auto pair = *reinterpret_cast<const Pack<Complex<Real>, 2>*>(start + at);
        terms[i / 2][i % 2 * 2] = pair.values[0], terms[i / 2][i % 2 * 2 + 1] = pair.values[1];
      }
    } else {
#pragma unroll
      for (u32 i = 0; i < STEP / QUAD; i++) {
        const u32 later = i % 2 + i / 2 * (STEP / 2), at = of_term ^ combined_of_low<4>(steps, later);
        const bool exists = threadIdx.x % QUAD * 2 + later < left;
#pragma unroll
        for (u32 line = 0; line < LINES; line++) {
          terms[line][i] = exists ? load(start + (of_lines[line] ^ at)) : Complex<Real>{};
        }
      }
    }
    const u32 change = step ^ (step + 1);
    of_term ^= combined_of_low<3>(steps + 4, change) ^ combined(steps + 7, change >> 3);
  }
};

// The float16 form of a quarter. If it IS_SCALED it may have any size, and the whole warp must call.
struct SplitQuarter {
  // The first pair and the second.
  Halves re[2], im[2];
  // What undoes this one's scale, and SCALE too.
  float unscale;

  template <bool IS_SCALED>
  INLINE static SplitQuarter of(const Quarter<float>& terms, bool conjugates, bool is_real) {
    // The least exponent keeps `unscale` within float32's range.
    constexpr u32 ONE = 127, SCALE_BITS = 14, LEAST = 2 * SCALE_BITS + 1;
    static_assert(SCALE == 1 << SCALE_BITS);
    u32 exponent = ONE;
    if constexpr (IS_SCALED) {
      float largest = __uint_as_float(LEAST << 23);
#pragma unroll
      for (const Complex<float>& term : terms) largest = fmaxf(largest, fmaxf(fabsf(term.re), is_real ? 0 : fabsf(term.im)));
#pragma unroll
      for (u32 bit = 1; bit < QUAD; bit *= 2) largest = fmaxf(largest, from_lane_xor(largest, bit));
      exponent = __float_as_uint(largest) >> 23;
    }
    const float scale = __uint_as_float(2 * ONE + SCALE_BITS - exponent << 23), of_im = conjugates ? -scale : scale;
    SplitQuarter split;
#pragma unroll
    for (u32 i = 0; i < 2; i++) {
      split.re[i] = Halves(terms[2 * i].re * scale, terms[2 * i + 1].re * scale);
      split.im[i] = Halves(terms[2 * i].im * of_im, terms[2 * i + 1].im * of_im);
    }
    split.unscale = __uint_as_float(exponent - 2 * SCALE_BITS << 23);
    return split;
  }
};

// A thread has two neighbouring columns of every eight, in every eighth line.
template <typename Real>
struct Writer {
  const GemmOnGpu& call;
  const GemmAxis* axes;
  Complex<Real>* target;
  // The thread's first line and column, and their offset.
  u32 line, column, offset;
  bool adds;

  // `own_line` is the thread's first after the share's.
  INLINE Writer(const GemmOnGpu& call, const Share& share, u32 own_line) : call(call), axes(call.args.result.axes) {
    const u32 own_column = threadIdx.x % QUAD * 2, slab_entries = axes[0].len << 32 - __clz(axes[1].len - 1);
    target = static_cast<Complex<Real>*>(call.args.slabs == 1 ? call.args.result.start : call.args.partials);
    target += share.slab * slab_entries, adds = call.args.adds && share.slab == 0;
    line = share.firsts[0] + own_line, column = share.firsts[1] + own_column;
    offset = combined(axes[0].steps, share.firsts[0]) ^ combined_of_low<7>(axes[0].steps, own_line) ^
             combined(axes[1].steps, share.firsts[1]) ^ combined_of_low<3>(axes[1].steps, own_column);
  }

  // The parts are those of the two columns.
  INLINE void write(u32 down, u32 across, Complex<Real> re, Complex<Real> im) const {
    if (line + 8 * down >= axes[0].len || column + 8 * across >= axes[1].len) return;
    const u32 at = offset ^ combined_of_low<7>(axes[0].steps, 8 * down) ^ combined_of_low<7>(axes[1].steps, 8 * across);
    const Real scale = call.args.scale;
    const Pack<Complex<Real>, 2> pair{{{re.re * scale, im.re * scale}, {re.im * scale, im.im * scale}}};
    if (call.has_pairs[2] && !adds) {
      *reinterpret_cast<Pack<Complex<Real>, 2>*>(target + at) = pair;
      return;
    }
    const auto* old = static_cast<const Complex<Real>*>(call.args.result.start);
#pragma unroll
    for (u32 i = 0; i < 2; i++) {
      const u32 own = at ^ (i ? axes[1].steps[0] : 0);
      if (column + 8 * across + i < axes[1].len) store(target + own, adds ? pair.values[i] + load(old + own) : pair.values[i]);
    }
  }
};

// Calls work(REALS), with that as a type. If two of the three matrices are real, the third's imaginary part does not
// count.
template <typename Work>
INLINE void with_reals(const Gemm& args, Work work) {
  if (args.left.is_real + args.right.is_real + args.result.is_real > 1) work(std::integral_constant<u32, ALL_REAL>());
  else if (args.left.is_real) work(std::integral_constant<u32, LEFT_REAL>());
  else if (args.right.is_real) work(std::integral_constant<u32, RIGHT_REAL>());
  else if (args.result.is_real) work(std::integral_constant<u32, RESULT_REAL>());
  else work(std::integral_constant<u32, NONE_REAL>());
}
