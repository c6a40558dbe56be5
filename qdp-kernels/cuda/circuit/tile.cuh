// The amplitudes that a block keeps in shared memory: a tile of one row, or the whole states of a few.
#pragma once
#include "../sums.cuh"
#include "window.cuh"

template <typename Real>
struct Tile {
  static constexpr u32 LINE_BYTES = 128, MOST_THREAD_BITS = 8;
  const TableAddresses& tables;
  const CircuitPass& args;
  // This thread's number among those of its tile, and how many of them share a warp.
  u32 thread, lane_bits;
  u64 row;
  // A spare thread is past the last row. It takes part in barriers, but writes nothing to global memory.
  bool is_spare, has_adjoint;
  u32 first_position, origin;
  const Real* table;
  Real* sums;

  INLINE Tile(const WithTables<CircuitPass>& all, bool has_adjoint)
      : tables(all.tables), args(all.args), has_adjoint(has_adjoint) {
    const u32 thread_bits = args.tile_bits - WINDOW_BITS, row_bits = args.position_bits - WINDOW_BITS;
    // The compiler cannot tell that this is the block's number, so a second tile keeps nothing of the first in registers.
    u32 block = blockIdx.x;
    asm volatile("" : "+r"(block));
    const u64 number = u64(block) * blockDim.x + threadIdx.x;
    thread = threadIdx.x & low_mask(thread_bits), lane_bits = min(thread_bits, 5u);
    is_spare = number >> row_bits >= args.count, row = is_spare ? args.count - 1 : number >> row_bits;
    first_position = (u32(number) & low_mask(row_bits)) >> thread_bits << args.tile_bits;
    // Short rows that share a warp are offset, so that they use different banks of shared memory.
    origin = (threadIdx.x - thread) << WINDOW_BITS | ((threadIdx.x - thread) & 15);
    table = static_cast<const Real*>(args.table) + row * args.num_entries;
    sums = static_cast<Real*>(args.sums) + (number >> lane_bits) * args.num_sums - args.first_sum;
  }

  // Waits for the tile's other threads.
  INLINE void meet() const {
    if (args.tile_bits > WINDOW_BITS + 5) __syncthreads();
    else __syncwarp();
  }

  // In shared memory, lines of the state alternate with lines of its gradient.
  template <bool ADJOINT>
  INLINE Complex<Real>* slot(u32 byte) const {
    return reinterpret_cast<Complex<Real>*>(shared_memory<char>() + byte + (ADJOINT ? LINE_BYTES : 0));
  }

  INLINE u32 step_of(u32 places) const {
    const u32 bytes = places * sizeof(Complex<Real>);
    return has_adjoint ? bytes + (bytes & -LINE_BYTES) : bytes;
  }

  INLINE u32 byte_of(u32 place) const { return step_of(origin ^ (place & low_mask(args.tile_bits))); }

  // Calls visit(i, byte in shared memory, index in the state) for this thread's share of the tile.
  template <typename Visit>
  INLINE void for_each_index(const u32 (&basis)[MAX_QUBITS], Visit visit) const {
    const u32 from = args.tile_bits - WINDOW_BITS;
    const u32 steps[] = {basis[from], basis[from + 1], basis[from + 2], basis[from + 3]};
    const u32 first = combined_of_low<MOST_THREAD_BITS>(basis, thread) ^ combined(basis, first_position);
    const u32 bytes[] = {step_of(1 << from), step_of(2 << from), step_of(4 << from), step_of(8 << from)};
    const u32 first_byte = byte_of(thread);
    EACH_IN_WINDOW(i) visit(i, spanned(i, first_byte, bytes), spanned(i, first, steps));
  }

  // Without a source, the state is |0...0> and its gradient is zero. A state may be smaller than a window.
  template <bool ADJOINT>
  INLINE void read(const void* source, const u32 (&basis)[MAX_QUBITS]) const {
    const Real validity = *table;
    if (!source) {
      for_each_index(basis, [&](u32 i, u32 byte, u32) {
        store(slot<ADJOINT>(byte), Complex<Real>{Real(!ADJOINT && (first_position | thread | i) == 0), 0} * validity);
      });
      return;
    }
    const auto* state = static_cast<const Complex<Real>*>(source) + (row << args.num_qubits);
    Window<Real> found;
    for_each_index(basis, [&](u32 i, u32, u32 index) {
      found[i] = index >> args.num_qubits || is_spare ? Complex<Real>{} : load(state + index);
    });
    for_each_index(basis, [&](u32 i, u32 byte, u32) { store(slot<ADJOINT>(byte), found[i] * validity); });
  }

  template <bool ADJOINT>
  INLINE void write(void* target, const u32 (&basis)[MAX_QUBITS]) const {
    if (!target || is_spare) return;
    auto* state = static_cast<Complex<Real>*>(target) + (row << args.num_qubits);
    for_each_index(basis, [&](u32, u32 byte, u32 index) {
      if (!(index >> args.num_qubits)) store(state + index, load(slot<ADJOINT>(byte)));
    });
  }

  // Whether the circuit has not reached this tile, so that it holds only zeros.
  INLINE bool is_empty() const { return first_position >> args.live_bits; }

  // Whether this warp's windows hold only zeros in this stage.
  INLINE bool is_idle(const Stage& stage) const { return (thread & ~31u) >= stage.live_windows; }

  // Whether the pass writes to other buffers than it reads, so that even an empty tile must be written.
  INLINE bool is_copied() const {
    return (args.states[1] && args.states[1] != args.states[0]) ||
           (args.adjoints[1] && args.adjoints[1] != args.adjoints[0]);
  }

  // Sets this warp's partial sums to zero. The tile must consist of whole warps.
  INLINE void clear_sums() const {
    for (u32 i = thread & 31; args.sums && i < args.num_sums; i += 32) sums[args.first_sum + i] = 0;
  }
};
