// Chains of any bonds. A team of threads takes a pair of rows, and each thread a 4 x 4 tile of each product.
#pragma once
#include "../sums.cuh"
#include "entries.cuh"

#define EACH_OF_4(index) _Pragma("unroll") for (u32 index = 0; index < 4; index++)

// A factor of a product, whose sum runs over k.
template <typename Real, bool IS_CONJUGATED = false>
struct Operand {
  const Complex<Real>* start;
  u32 k_bits, own_bits;

  INLINE Complex<Real> at(u32 k, u32 own) const {
    const Complex<Real> value = load(start + (k << k_bits) + (own << own_bits));
    return IS_CONJUGATED ? conjugate(value) : value;
  }
};

template <typename Real>
struct Team {
  u32 rank, size, lane, j;
  // The first side's rows end here.
  u32 end;
  bool is_active;
  // Three matrices of the widest bond, and after them any environments that are kept.
  Complex<Real>* scratch;
  u32 square;

  INLINE Team(const ChainOverlaps& args) : rank(threadIdx.x & low_mask(args.team_bits)), size(1u << args.team_bits) {
    const u64 number = thread_number() >> args.team_bits;
    j = u32(number / args.lanes), lane = u32(number % args.lanes), square = 1u << 2 * args.bond_bits;
    end = j >= args.counts[1] ? 0 : args.is_symmetric ? j + 1 : args.counts[0];
    scratch = args.scratch ? static_cast<Complex<Real>*>(args.scratch) + number * args.scratch_len
                           : shared_memory<Complex<Real>>() + (threadIdx.x >> args.team_bits) * args.scratch_len;
  }

  // Whether any team of the block has such a row. They all wait for each other, so idle ones go through the same steps.
  INLINE bool takes(u32 i) { return __syncthreads_or(is_active = i < end); }

  INLINE void begin(Complex<Real>* matrix, Complex<Real> value) const {
    if (is_active && rank == 0) store(matrix, value);
    __syncthreads();
  }

  // Gives `put` the row-major index and the value of each entry (p, q) of the sum over k of x(k, p) y(k, q).
  template <typename X, typename Y, typename Put>
  INLINE void multiply(u32 p_bits, u32 q_bits, u32 k_bits, X x, Y y, Put put) const {
    const u32 p_step = max(p_bits, 2u) - 2, q_step = max(q_bits, 2u) - 2;
    for (u32 tile = rank; is_active && tile < 1u << (p_step + q_step); tile += size) {
      const auto p = [&](u32 u) { return (tile >> q_step) + (u << p_step); };
      const auto q = [&](u32 v) { return (tile & low_mask(q_step)) + (v << q_step); };
      Complex<Real> sums[4][4] = {};
#pragma unroll 2
      for (u32 k = 0; k < 1u << k_bits; k++) {
        Complex<Real> xs[4], ys[4];
        EACH_OF_4(u) xs[u] = x.at(k, p(u) & low_mask(p_bits)), ys[u] = y.at(k, q(u) & low_mask(q_bits));
        EACH_OF_4(u) EACH_OF_4(v) sums[u][v] = multiply_add(xs[u], ys[v], sums[u][v]);
      }
      EACH_OF_4(u) EACH_OF_4(v) {
        if (!(p(u) >> p_bits | q(v) >> q_bits)) put((p(u) << q_bits) + q(v), sums[u][v]);
      }
    }
    __syncthreads();
  }

  static INLINE auto into(Complex<Real>* matrix, bool adds) {
    return [=](u32 at, Complex<Real> value) { store(matrix + at, adds ? load(matrix + at) + value : value); };
  }

  // Adds a slice's share of the next environment.
  INLINE void advance(const ChainOverlaps& args, u32 i, Slice slice, const Complex<Real>* environment,
                      Complex<Real>* next) const {
    const u32 left = slice.left_bits, right = slice.right_bits;
    const Operand<Real, true> a = {chain_of<Real>(args, 0, i) + slice.offset, right, 0};
    const Operand<Real> b = {chain_of<Real>(args, 1, j) + slice.offset, right, 0};
    multiply(left, right, left, Operand<Real>{environment, left, 0}, b, into(scratch, false));
    multiply(right, right, left, Operand<Real>{scratch, right, 0}, a, into(next, !slice.is_first));
  }
};

template <typename T>
INLINE void exchange(T& a, T& b) {
  const T held = a;
  a = b, b = held;
}

template <typename Real>
INLINE void wide_overlaps(const ChainOverlaps& args) {
  Team<Real> team(args);
  Complex<Real>*environment = team.scratch + team.square, *next = environment + team.square;
  for (u32 i = team.lane; team.takes(i); i += args.lanes) {
    team.begin(environment, {1, 0});
    for (u32 k = 0; k < args.num_slices; k++) {
      const Slice slice = args.slices[k];
      team.advance(args, i, slice, environment, next);
      if (slice.is_last) exchange(environment, next);
    }
    if (team.is_active && team.rank == 0) write_overlap(args, i, team.j, load(environment));
  }
}

template <typename Real>
INLINE void wide_gradient(const ChainOverlaps& args) {
  Team<Real> team(args);
  Complex<Real>*after = team.scratch + team.square, *before = after + team.square;
  const u64 partial = u64(team.j) * args.lanes + team.lane;
  Complex<Real>* gradient = static_cast<Complex<Real>*>(args.gradient) + partial * args.length;
  for (u32 i = team.lane; team.takes(i); i += args.lanes) {
    Complex<Real>* environment = team.scratch + 3 * u64(team.square);
    team.begin(environment, {1, 0});
    for (u32 k = 0; k < args.num_slices; k++) {
      const Slice slice = args.slices[k];
      Complex<Real>* next = environment + (1u << 2 * slice.left_bits);
      team.advance(args, i, slice, environment, next);
      if (slice.is_last) environment = next;
    }
    team.begin(after, team.is_active ? seed_of<Real>(args, i, team.j) : Complex<Real>{});
    for (u32 k = args.num_slices; k-- > 0;) {
      const Slice slice = args.slices[k];
      const u32 left = slice.left_bits, right = slice.right_bits;
      if (slice.is_last) environment -= 1u << 2 * left;
      const Operand<Real, true> a = {chain_of<Real>(args, 0, i) + slice.offset, 0, right};
      const Operand<Real> b = {chain_of<Real>(args, 1, team.j) + slice.offset, 0, right};
      team.multiply(left, right, right, a, Operand<Real>{after, 0, right}, team.into(team.scratch, false));
      team.multiply(left, left, right, b, Operand<Real>{team.scratch, 0, right}, team.into(before, !slice.is_last));
      const auto add = [&](u32 at, Complex<Real> value) {
        add_derivative(gradient + slice.offset + at, value, i < args.lanes);
      };
      team.multiply(left, right, left, Operand<Real>{environment, 0, left}, Operand<Real>{team.scratch, right, 0}, add);
      if (slice.is_first) exchange(after, before);
    }
  }
}
