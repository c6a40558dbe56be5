// Chains whose bonds are at most N, which is 1, 2 or 4. A thread takes a pair of rows, and pads each slice to N x N.
#pragma once
#include "../sums.cuh"
#include "entries.cuh"

#define EACH(index) _Pragma("unroll") for (int index = 0; index < N; index++)

// A block brings this many complex numbers of each of its rows into shared memory at a time.
constexpr u32 STAGED = CHAIN_STAGED;

template <typename Real, int N>
struct alignas(N > 1 ? 16 : 2 * sizeof(Real)) Square {
  Complex<Real> at[N][N];
};

// A block's first row of each side, and a thread's place among those.
struct Corner {
  u32 first[2], place[2];
};

// Calls `visit` with each slice and the matrices of the thread's two rows. The whole block must call.
template <typename Real, int N, bool IS_REVERSED, typename Visit>
INLINE void for_each_slice(const ChainOverlaps& args, const Corner& corner, Visit visit) {
  using Matrix = Square<Real, N>;
  // The padding puts neighbouring rows in different banks.
  constexpr u32 SLICES = STAGED / (N * N), PITCH = STAGED + alignof(Matrix) / sizeof(Complex<Real>);
  constexpr u32 ROW_STEP = CHAIN_SIDE * CHAIN_SIDE / STAGED;
  Complex<Real>* staged = shared_memory<Complex<Real>>();
  const auto matrices_of = [&](u32 side) {
    return reinterpret_cast<const Matrix*>(staged + (side * CHAIN_SIDE + corner.place[side]) * PITCH);
  };
  const u32 entry = threadIdx.x % STAGED, l = entry / N % N, r = entry % N;
  for (u32 done = 0; done < args.num_slices; done += SLICES) {
    const u32 count = min(SLICES, args.num_slices - done);
    const auto slice_at = [&](u32 k) { return args.slices[IS_REVERSED ? args.num_slices - 1 - done - k : done + k]; };
    const Slice own = slice_at(min(entry / (N * N), count - 1));
    const bool is_inside = !(l >> own.left_bits | r >> own.right_bits);
    __syncthreads();
#pragma unroll
    for (u32 step = 0; step < 2 * CHAIN_SIDE; step += ROW_STEP) {
      const u32 side = step / CHAIN_SIDE, row = corner.first[side] + step % CHAIN_SIDE + threadIdx.x / STAGED;
      Complex<Real> value = {};
      if (is_inside && row < args.counts[side]) {
        value = load(chain_of<Real>(args, side, row) + own.offset + (l << own.right_bits) + r);
      }
      store(staged + (step + threadIdx.x / STAGED) * PITCH + entry, value);
    }
    __syncthreads();
    for (u32 k = 0; k < count; k++) visit(slice_at(k), matrices_of(0)[k], matrices_of(1)[k]);
  }
}

// Returns the overlap. `keep` is shown the environment before each site.
template <typename Real, int N, typename Keep>
INLINE Complex<Real> contract(const ChainOverlaps& args, const Corner& corner, Keep keep) {
  using Matrix = Square<Real, N>;
  Matrix environment = {{{{1, 0}}}}, next = {};
  for_each_slice<Real, N, false>(args, corner, [&](Slice slice, const Matrix& a, const Matrix& b) {
    if (slice.is_first) keep(environment);
    EACH(l) {
      Complex<Real> line[N] = {};
      EACH(m) EACH(q) line[q] = multiply_add(environment.at[m][l], b.at[m][q], line[q]);
      EACH(r) EACH(q) next.at[q][r] = multiply_add(line[q], conjugate(a.at[l][r]), next.at[q][r]);
    }
    if (slice.is_last) environment = next, next = {};
  });
  return environment.at[0][0];
}

INLINE Corner corner_of(const ChainOverlaps& args, u32 first_place, u32 second_place) {
  const u32 across = (args.counts[1] + CHAIN_SIDE - 1) / CHAIN_SIDE;
  return {{blockIdx.x / across * CHAIN_SIDE, blockIdx.x % across * CHAIN_SIDE}, {first_place, second_place}};
}

template <typename Real, int N>
INLINE void narrow_overlaps(const ChainOverlaps& args) {
  const Corner corner = corner_of(args, threadIdx.x / CHAIN_SIDE, threadIdx.x % CHAIN_SIDE);
  if (args.is_symmetric && corner.first[0] > corner.first[1]) return;
  const Complex<Real> overlap = contract<Real, N>(args, corner, [](const Square<Real, N>&) {});
  const u32 i = corner.first[0] + corner.place[0], j = corner.first[1] + corner.place[1];
  if (i < args.counts[0] && j < args.counts[1]) write_overlap(args, i, j, overlap);
}

// Half a warp shares its row of the second side, and sums the derivatives by that.
template <typename Real, int N>
INLINE void narrow_gradient(const ChainOverlaps& args) {
  using Matrix = Square<Real, N>;
  Corner corner = corner_of(args, threadIdx.x % CHAIN_SIDE, threadIdx.x / CHAIN_SIDE);
  const u32 place = corner.place[0], lane = corner.first[0] + place, j = corner.first[1] + corner.place[1];
  const u64 stride = u64(args.lanes) * args.counts[1], partials = (args.lanes + CHAIN_SIDE - 1) / CHAIN_SIDE;
  const u64 partial = j * partials + lane / CHAIN_SIDE;
  Complex<Real>* gradient = static_cast<Complex<Real>*>(args.gradient) + partial * args.length;
  for (; corner.first[0] < args.counts[0]; corner.first[0] += args.lanes) {
    const u32 i = corner.first[0] + place;
    const bool is_active = lane < args.lanes && i < args.counts[0] && j < args.counts[1];
    Complex<Real>* kept = static_cast<Complex<Real>*>(args.scratch) + u64(j) * args.lanes + lane;
    contract<Real, N>(args, corner, [&](const Matrix& environment) {
      if (is_active) EACH(m) EACH(l) store(kept + (m * N + l) * stride, environment.at[m][l]);
      kept += N * N * stride;
    });
    Matrix environment = {}, after = {}, before = {};
    if (is_active) after.at[0][0] = seed_of<Real>(args, i, j);
    for_each_slice<Real, N, true>(args, corner, [&](Slice slice, const Matrix& a, const Matrix& b) {
      if (slice.is_last) {
        kept -= N * N * stride;
        if (is_active) EACH(m) EACH(l) environment.at[m][l] = load(kept + (m * N + l) * stride);
      }
      Complex<Real> own = {};
      EACH(q) {
        Complex<Real> line[N] = {};
        EACH(l) EACH(r) line[l] = multiply_add(conjugate(a.at[l][r]), after.at[q][r], line[l]);
        EACH(m) {
          Complex<Real> term = {};
          EACH(l) {
            before.at[m][l] = multiply_add(b.at[m][q], line[l], before.at[m][l]);
            term = multiply_add(environment.at[m][l], line[l], term);
          }
          // An idle thread has a row of the first side too, which may be NaN.
          term = {lane_sum(is_active ? term.re : Real(0), 4), lane_sum(is_active ? term.im : Real(0), 4)};
          if (place == m * N + q) own = term;
        }
      }
      const u32 m = place / N, q = place % N;
      if (j < args.counts[1] && !(m >> slice.left_bits | q >> slice.right_bits)) {
        add_derivative(gradient + slice.offset + (m << slice.right_bits) + q, own, corner.first[0] < args.lanes);
      }
      if (slice.is_first) after = before, before = {};
    });
  }
}
