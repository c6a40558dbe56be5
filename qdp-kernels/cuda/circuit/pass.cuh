// One pass of a circuit over memory. A block keeps a tile, or the whole states of a few rows, in shared memory. For each
// stage a thread takes a window of it into registers, applies the stage's ops, and puts it back.
//
// No amplitude ever moves for a CNOT: the planner has folded those into the windows and the parities.
#pragma once
#include "../sums.cuh"
#include "window.cuh"

template <typename Real>
struct Tile {
  const Tables& tables;
  const CircuitPass& args;
  // This thread's number among those of its tile, and how many of them share a warp.
  u32 thread, lane_bits;
  u64 row;
  bool is_spare;
  u32 first_position, origin;
  const Real* table;
  Real* sums;

  INLINE Tile(const WithTables<CircuitPass>& all) : tables(all.tables), args(all.args) {
    const u32 thread_bits = args.tile_bits - WINDOW_BITS, row_bits = args.position_bits - WINDOW_BITS;
    const u64 number = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    thread = threadIdx.x & low_mask(thread_bits), lane_bits = min(thread_bits, 5u);
    is_spare = number >> row_bits >= args.count, row = is_spare ? args.count - 1 : number >> row_bits;
    first_position = (u32(number) & low_mask(row_bits)) >> thread_bits << args.tile_bits;
    // Short rows that share a warp are moved apart in the banks.
    origin = (threadIdx.x - thread) << WINDOW_BITS | ((threadIdx.x - thread) & 15);
    table = static_cast<const Real*>(args.table) + row * args.num_entries;
    sums = static_cast<Real*>(args.sums) + (number >> lane_bits) * args.num_sums - args.first_sum;
  }

  INLINE void meet() const {
    if (args.tile_bits > WINDOW_BITS + 5) __syncthreads();
    else __syncwarp();
  }

  // The states come first in shared memory, and then their gradient.
  template <bool ADJOINT>
  INLINE Complex<Real>* slot(u32 byte) const {
    return reinterpret_cast<Complex<Real>*>(shared_memory<char>() + (ADJOINT ? blockDim.x * sizeof(Window<Real>) : 0) + byte);
  }

  INLINE u32 byte_of(u32 place) const { return (origin ^ (place & low_mask(args.tile_bits))) * sizeof(Complex<Real>); }

  INLINE static u32 spanned(u32 i, u32 first, const u32 (&steps)[WINDOW_BITS]) {
    return first ^ (i & 1 ? steps[0] : 0) ^ (i & 2 ? steps[1] : 0) ^ (i & 4 ? steps[2] : 0) ^ (i & 8 ? steps[3] : 0);
  }

  // Calls visit(i, byte in shared memory, index in the state) for this thread's share of the tile.
  template <typename Visit>
  INLINE void for_each_index(const u32 (&basis)[MAX_QUBITS], Visit visit) const {
    const u32 from = args.tile_bits - WINDOW_BITS, steps[] = {basis[from], basis[from + 1], basis[from + 2], basis[from + 3]};
    u32 first = 0;
#pragma unroll 2
    for (u32 bit = 0; bit < args.position_bits; bit++) first ^= (first_position | thread) >> bit & 1 ? basis[bit] : 0;
    EACH_IN_WINDOW(i) visit(i, byte_of(i << from | thread), spanned(i, first, steps));
  }

  // Without a source, the state is |0...0> and its gradient is zero. A state may be smaller than a window.
  template <bool ADJOINT>
  INLINE void read(const void* source, const u32 (&basis)[MAX_QUBITS]) const {
    const Real health = *table;
    if (!source) {
      EACH_IN_WINDOW(i) {
        const u32 place = i << (args.tile_bits - WINDOW_BITS) | thread;
        store(slot<ADJOINT>(byte_of(place)), Complex<Real>{Real(!ADJOINT && (first_position | place) == 0), 0} * health);
      }
      return;
    }
    const auto* state = static_cast<const Complex<Real>*>(source) + (row << args.num_qubits);
    Window<Real> found;
    for_each_index(basis, [&](u32 i, u32, u32 index) { found[i] = index >> args.num_qubits || is_spare ? Complex<Real>{} : load(state + index); });
    for_each_index(basis, [&](u32 i, u32 byte, u32) { store(slot<ADJOINT>(byte), found[i] * health); });
  }

  template <bool ADJOINT>
  INLINE void write(void* target, const u32 (&basis)[MAX_QUBITS]) const {
    if (!target || is_spare) return;
    auto* state = static_cast<Complex<Real>*>(target) + (row << args.num_qubits);
    for_each_index(basis, [&](u32, u32 byte, u32 index) {
      if (!(index >> args.num_qubits)) store(state + index, load(slot<ADJOINT>(byte)));
    });
  }

  // Each warp, or each row within one, writes a partial sum.
  INLINE void put_sum(u32 index, Real value) const {
    value = lane_sum(value, lane_bits);
    if (!is_spare && (thread & low_mask(lane_bits)) == 0) sums[index] = value;
  }

  INLINE void put_sums(u32 index, const Real (&values)[4]) const {
    if (lane_bits < 2) {
#pragma unroll
      for (u32 i = 0; i < 4; i++) put_sum(index + i, values[i]);
      return;
    }
    // Lanes trade the values that they do not sum, so the four take six shuffles in all.
    const auto trade = [&](Real lower, Real upper, u32 bit) {
      return (thread & bit ? upper : lower) + from_lane_xor(thread & bit ? lower : upper, bit);
    };
    Real sum = trade(trade(values[0], values[1], 1), trade(values[2], values[3], 1), 2);
#pragma unroll
    for (u32 bit = 2; bit < 5; bit++) {
      if (bit < lane_bits) sum += from_lane_xor(sum, 1u << bit);
    }
    if (!is_spare && (thread & low_mask(lane_bits)) < 4) sums[index + (thread & 3)] = sum;
  }
};

// One thread's window in one stage.
template <typename Real>
struct Staged {
  const Tile<Real>& tile;
  u32 position, steps[WINDOW_BITS];

  INLINE Staged(const Tile<Real>& tile, const Stage& stage) : tile(tile) {
    const uint4 directions = *reinterpret_cast<const uint4*>(stage.directions);
    position = tile.first_position ^ stage.bases[0][tile.thread & 15] ^ stage.bases[1][tile.thread >> 4];
    steps[0] = directions.x, steps[1] = directions.y, steps[2] = directions.z, steps[3] = directions.w;
#pragma unroll
    for (u32 bit = 0; bit < WINDOW_BITS; bit++) {
      // The window starts where its four qubits are 0.
      if (tile.first_position && __popc(stage.selectors[bit] & tile.first_position) & 1) position ^= steps[bit];
      steps[bit] *= sizeof(Complex<Real>);
    }
  }

  template <bool ADJOINT>
  INLINE Complex<Real>* slot(u32 i, u32 flipped = 0) const {
    return tile.template slot<ADJOINT>(tile.spanned(i, tile.byte_of(position ^ flipped), steps));
  }

  INLINE bool is_odd(const Parity& parity) const { return __popc(parity.mask & position) & 1; }

  // Calls visit(lower, upper) for the pairs that a gate's controls let through.
  template <typename Visit>
  INLINE void for_each_pair_of(const Op& op, Visit visit) const {
    if (op.count == 0) return for_each_pair<false>(op.kind, 0, visit);
    u32 active = ~0u;
#pragma unroll 1
    for (u32 at = op.first; at < op.first + op.count; at++) {
      const Parity control = tile.tables.parities[at];
      active &= is_odd(control) ? ~control.pattern : control.pattern;
    }
    for_each_pair<true>(op.kind, active, visit);
  }

  // Calls visit(pattern, parity) for an op's terms or words, with the pattern known at compile time.
  template <typename Visit>
  INLINE void for_each_parity(const Op& op, Visit visit) const {
    const Parity *next = tile.tables.parities + op.first, *end = next + op.count;
    Parity parity = *next;
    EACH_IN_WINDOW(pattern) {
#pragma unroll 1
      while (parity.pattern == pattern) {
        const Parity current = parity;
        if (++next < end) parity = *next;
        else parity.pattern = NONE;
        visit(pattern, current);
      }
    }
  }

  // For each amplitude, the sum of the op's entries, each with the sign of its parity.
  template <typename T>
  INLINE void spread(const Op& op, T (&values)[WINDOW]) const {
    EACH_IN_WINDOW(i) values[i] = 0;
    for_each_parity(op, [&](u32 pattern, const Parity& parity) {
      const T entry = reinterpret_cast<const T*>(tile.table)[parity.entry];
      values[pattern] += is_odd(parity) ? -entry : entry;
    });
    walsh_transform(values);
  }

  // The transpose of `spread`: for each parity, the signed sum of the values.
  INLINE void collect(const Op& op, Real (&values)[WINDOW]) const {
    walsh_transform(values);
    for_each_parity(op, [&](u32 pattern, const Parity& parity) {
      if (parity.sum != NONE) tile.put_sum(parity.sum, is_odd(parity) ? -values[pattern] : values[pattern]);
    });
  }

  // What a word's X and Y make of the amplitude, but for its sign.
  INLINE Complex<Real> flipped(const Op& op, u32 i) const {
    const Complex<Real> other = load(slot<false>(i, op.operand));
    return op.kind == Op::MEASURE_ODD ? Complex<Real>{-other.im, other.re} : other;
  }
};

// Calls visit(op) for a stage's ops, and fetches each while the one before it runs.
template <bool REVERSED, typename Visit>
INLINE void for_each_op(const Tables& tables, const Stage& stage, Visit visit) {
  const uint2 range = *reinterpret_cast<const uint2*>(stage.ops);
  const Op* address = tables.ops + (REVERSED ? range.y - 1 : range.x);
  Op next = *address;
#pragma unroll 1
  for (u32 left = range.y - range.x; left-- > 0;) {
    const Op op = next;
    if (left) next = *(REVERSED ? --address : ++address);
    visit(op);
  }
}

template <bool MEASURES, typename Real>
INLINE void run_stages(const Tile<Real>& tile) {
#pragma unroll 1
  for (u32 index = tile.args.stages[0]; index < tile.args.stages[1]; index++) {
    const Stage& stage = tile.tables.stages[index];
    if (stage.measures && !(MEASURES && tile.args.sums)) return;
    const Staged<Real> staged(tile, stage);
    Window<Real> state;
    EACH_IN_WINDOW(i) state[i] = load(staged.template slot<false>(i));
    if (MEASURES && stage.measures) {
      for_each_op<false>(tile.tables, stage, [&](const Op& op) {
        Real products[WINDOW];
        EACH_IN_WINDOW(i) {
          const Complex<Real> other = op.operand ? staged.flipped(op, i) : state[i];
          products[i] = fma(other.re, state[i].re, other.im * state[i].im);
        }
        staged.collect(op, products);
      });
      return;
    }
    for_each_op<false>(tile.tables, stage, [&](const Op& op) {
      if (op.kind == Op::DIAGONAL) {
        Turns<Real> turns[WINDOW];
        staged.spread(op, turns);
        EACH_IN_WINDOW(i) state[i] = state[i] * phasor(-turns[i]);
      } else {
        const auto gate = Gate<Real>::at(tile.table + op.operand);
        staged.for_each_pair_of(op, [&](u32 lower, u32 upper) { gate.apply(state[lower], state[upper]); });
      }
    });
    EACH_IN_WINDOW(i) store(staged.template slot<false>(i), state[i]);
    tile.meet();
  }
}

template <typename Real>
INLINE void circuit_pass(const WithTables<CircuitPass>& all) {
  const Tile<Real> tile(all);
  tile.template read<false>(all.args.states[0], all.args.read_basis);
  tile.meet();
  run_stages<true>(tile);
  tile.template write<false>(all.args.states[1], all.args.basis);
}

// The adjoint method: the state and its gradient go back through the stages side by side.
template <typename Real>
INLINE void circuit_pass_backward(const WithTables<CircuitPass>& all) {
  const Tile<Real> tile(all);
  const CircuitPass& args = all.args;
  tile.template read<false>(args.states[0], args.read_basis);
  tile.template read<true>(args.adjoints[0], args.basis);
  tile.meet();
  if (args.runs_forward) run_stages<false>(tile);

#pragma unroll 1
  for (u32 index = args.stages[1]; index-- > args.stages[0];) {
    const Stage& stage = all.tables.stages[index];
    const Staged<Real> staged(tile, stage);
    Window<Real> adjoint;
    EACH_IN_WINDOW(i) adjoint[i] = load(staged.template slot<true>(i));
    if (stage.measures) {
      for_each_op<true>(all.tables, stage, [&](const Op& op) {
        Real weights[WINDOW];
        staged.spread(op, weights);
        EACH_IN_WINDOW(i) adjoint[i] = adjoint[i] + staged.flipped(op, i) * (2 * weights[i]);
      });
    } else {
      Window<Real> state;
      EACH_IN_WINDOW(i) state[i] = load(staged.template slot<false>(i));
      for_each_op<true>(all.tables, stage, [&](const Op& op) {
        if (op.kind == Op::DIAGONAL) {
          Real products[WINDOW];
          EACH_IN_WINDOW(i) products[i] = fma(adjoint[i].re, state[i].im, -adjoint[i].im * state[i].re);
          staged.collect(op, products);
          Turns<Real> turns[WINDOW];
          staged.spread(op, turns);
          EACH_IN_WINDOW(i) {
            const Complex<Real> undo = phasor(turns[i]);
            state[i] = state[i] * undo, adjoint[i] = adjoint[i] * undo;
          }
          return;
        }
        const auto undo = Gate<Real>::at(tile.table + op.operand).inverse();
        Real moments[4] = {};
        staged.for_each_pair_of(op, [&](u32 lower, u32 upper) {
          const Complex<Real> p = state[lower], q = state[upper], a = adjoint[lower], b = adjoint[upper];
          moments[0] = fma(a.re, p.im, fma(-a.im, p.re, moments[0]));
          moments[1] = fma(b.re, q.im, fma(-b.im, q.re, moments[1]));
          moments[2] = fma(a.re, q.im, fma(-a.im, q.re, fma(b.re, p.im, fma(-b.im, p.re, moments[2]))));
          moments[3] = fma(b.re, p.re, fma(b.im, p.im, fma(-a.re, q.re, fma(-a.im, q.im, moments[3]))));
          undo.apply(state[lower], state[upper]), undo.apply(adjoint[lower], adjoint[upper]);
        });
        if (op.moment != NONE) tile.put_sums(op.moment, moments);
      });
      EACH_IN_WINDOW(i) store(staged.template slot<false>(i), state[i]);
    }
    EACH_IN_WINDOW(i) store(staged.template slot<true>(i), adjoint[i]);
    tile.meet();
  }
  tile.template write<false>(args.states[1], args.basis);
  tile.template write<true>(args.adjoints[1], args.adjoint_basis);
}
