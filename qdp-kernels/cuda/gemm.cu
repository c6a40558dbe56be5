// The product of two large complex matrices. A block makes one square of the result, over one slab of the terms.
#include "gemm/squares.cuh"
#include "kernel.cuh"

// One thread's share of a factor's steps: a quarter of each of two lines.
template <typename Square, u32 SIDE>
struct Reader {
  using Real = typename Square::Real;
  static constexpr u32 LINES = 2;
  const GemmMatrix& matrix;
  const u32 side, first_line;
  const bool has_pairs;
  // That of its first term in the step that it reads next.
  u32 offset;
  Quarter<Real> terms[LINES];

  // The lines of half a warp are two apart, so that their stores reach different banks.
  INLINE static u32 line() { return threadIdx.x / 32 * 8 + threadIdx.x / QUAD % 4 * 2 + threadIdx.x / 16 % 2; }

  // A thread takes two pairs of neighbours, which is as good as any order that both factors share.
  INLINE static u32 term(u32 i) { return threadIdx.x % QUAD * 2 + i % 2 + i / 2 * (STEP / 2); }

  INLINE Reader(const GemmOnGpu& call, u32 side, u32 first_line, u32 first_step)
      : matrix(side ? call.args.right : call.args.left),
        side(side),
        first_line(first_line),
        has_pairs(call.has_pairs[side]) {
    offset = combined(matrix.axes[0].steps, first_line) ^ combined_of_low<6>(matrix.axes[0].steps, line()) ^
             combined(matrix.axes[1].steps, first_step * STEP) ^ combined_of_low<3>(matrix.axes[1].steps, term(0));
  }

  // Steps must be read in order. What lies past the matrix is 0.
  INLINE void read(u32 step) {
    const auto* start = static_cast<const Complex<Real>*>(matrix.start);
    const u32* steps = matrix.axes[1].steps;
#pragma unroll
    for (u32 i = 0; i < 2 * LINES; i++) {
      const u32 own = i / 2, first = i % 2 * 2, first_term = step * STEP + term(first);
      const u32 at = offset ^ combined_of_low<7>(matrix.axes[0].steps, own * (SIDE / 2)) ^ (first ? steps[3] : 0);
      const u32 len = first_line + line() + own * (SIDE / 2) < matrix.axes[0].len ? matrix.axes[1].len : 0;
      Pack<Complex<Real>, 2> pair{};
      if (has_pairs) {
        if (first_term < len) pair = *reinterpret_cast<const Pack<Complex<Real>, 2>*>(start + at);
      } else {
        if (first_term < len) pair.values[0] = load(start + at);
        if (first_term + 1 < len) pair.values[1] = load(start + (at ^ steps[0]));
      }
      terms[own][first] = pair.values[0], terms[own][first + 1] = pair.values[1];
    }
    offset ^= combined(steps, (step ^ (step + 1)) * STEP);
  }

  INLINE void put(u32 buffer, bool is_real) const {
#pragma unroll
    for (u32 own = 0; own < LINES; own++) {
      Square::put(buffer, side, line() + own * (SIDE / 2), terms[own], matrix.conjugates, is_real);
    }
  }
};

// One buffer is multiplied while the other is filled, and the step after that is on its way to registers.
template <u32 REALS, u32 SIDE, typename Square>
INLINE void sum(Square& square, const GemmOnGpu& call, const u32 (&firsts)[2], u32 slab) {
  const u64 steps = (call.args.left.axes[1].len - 1) / STEP + 1;
  const u32 first = steps * slab / call.args.slabs, end = steps * (slab + 1) / call.args.slabs;
  Reader<Square, SIDE> left(call, 0, firsts[0], first), right(call, 1, firsts[1], first);
  const auto fill = [&](u32 step) {
    if (step < end) left.put(step % BUFFERS, REALS & LEFT_REAL), right.put(step % BUFFERS, REALS & RIGHT_REAL);
    if (step + 1 < end) left.read(step + 1), right.read(step + 1);
  };
  left.read(first), right.read(first);
  fill(first);
#pragma unroll 1
  for (u32 step = first; step < end; step++) {
    square.publish();
    __syncthreads();
    // Warps that are four apart share a tensor core, which one of them uses while the other fills.
    if (SIDE < 128 || threadIdx.x < 128) fill(step + 1);
    square.template multiply<REALS>(step % BUFFERS);
    if (SIDE == 128 && threadIdx.x >= 128) fill(step + 1);
  }
}

// The square passes through shared memory, so that neighbouring threads write along the axis with the shorter step.
template <u32 SIDE, typename Square>
INLINE void write(const Square& square, const Gemm& args, const u32 (&firsts)[2], u32 slab) {
  using Real = typename Square::Real;
  constexpr u32 PITCH = SIDE + 4, PART = SIDE * PITCH;
  const GemmAxis* axes = args.result.axes;
  __shared__ alignas(32) u32 offsets[2][SIDE];
  const u32 own = threadIdx.x % SIDE;
  const auto offset = [&](u32 axis) {
    return combined(axes[axis].steps, firsts[axis]) ^ combined_of_low<7>(axes[axis].steps, own);
  };
  offsets[threadIdx.x / SIDE][own] = threadIdx.x < SIDE ? offset(0) : offset(1);
  Real* parts = shared_memory<Real>();
  __syncthreads();
  square.store(0, parts, PITCH), square.store(1, parts + PART, PITCH);
  __syncthreads();

  const bool is_transposed = axes[0].steps[0] - 1 < axes[1].steps[0] - 1;
  const u32 rests[] = {min(SIDE, axes[0].len - firsts[0]), min(SIDE, axes[1].len - firsts[1])};
  // If a matrix is narrow, each thread takes fewer lines.
  const u32 minors = is_transposed ? rests[0] : rests[1], minor_bits = 32 - __clz(minors - 1);
  const u32 minor = threadIdx.x & low_mask(minor_bits), majors = is_transposed ? rests[1] : rests[0];
  if (minor >= minors) return;
  auto* result = static_cast<Complex<Real>*>(args.result.start);
  const u32 slab_entries = axes[0].len << 32 - __clz(axes[1].len - 1);
  auto* target = args.slabs == 1 ? result : static_cast<Complex<Real>*>(args.partials) + slab * slab_entries;
  const u32 of_minor = offsets[!is_transposed][minor];
  const bool adds = args.adds && slab == 0;
  const Real scale = args.scale;
#pragma unroll 4
  for (u32 major = threadIdx.x >> minor_bits; major < majors; major += 2 * SIDE >> minor_bits) {
    const u32 from = is_transposed ? minor * PITCH + major : major * PITCH + minor;
    const u32 at = of_minor ^ offsets[is_transposed][major];
    const Complex<Real> value = Complex<Real>{parts[from], parts[PART + from]} * scale;
    store(target + at, adds ? value + load(result + at) : value);
  }
}

template <template <u32> typename Square, u32 SIDE>
INLINE void gemm(const GemmOnGpu& call) {
  const Gemm& args = call.args;
  const u32 down = (args.left.axes[0].len - 1) / SIDE + 1, across = (args.right.axes[0].len - 1) / SIDE + 1;
  const u32 firsts[] = {blockIdx.x / across % down * SIDE, blockIdx.x % across * SIDE};
  const u32 slab = blockIdx.x / across / down;
  Square<SIDE> square;
  // If two of the three are real, the third's imaginary part does not count.
  if (args.left.is_real + args.right.is_real + args.result.is_real > 1) sum<ALL_REAL, SIDE>(square, call, firsts, slab);
  else if (args.left.is_real) sum<LEFT_REAL, SIDE>(square, call, firsts, slab);
  else if (args.right.is_real) sum<RIGHT_REAL, SIDE>(square, call, firsts, slab);
  else if (args.result.is_real) sum<RESULT_REAL, SIDE>(square, call, firsts, slab);
  else sum<NONE_REAL, SIDE>(square, call, firsts, slab);
  write<SIDE>(square, args, firsts, slab);
}

KERNEL(gemm_f32_small, GemmOnGpu, 64, 8, gemm<SquareOfHalves, 32>)
KERNEL(gemm_f32_medium, GemmOnGpu, 128, 3, gemm<SquareOfHalves, 64>)
KERNEL(gemm_f32_large, GemmOnGpu, 256, 1, gemm<SquareOfHalves, 128>)
KERNEL(gemm_f64_small, GemmOnGpu, 64, 4, gemm<SquareOfDoubles, 32>)
