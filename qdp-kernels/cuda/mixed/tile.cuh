// The Pauli values that a block keeps in shared memory: a tile of one row, or the whole states of a few.
#pragma once
#include "../warming.cuh"
#include "window.cuh"

template <typename Real>
struct MixedTile {
  const MixedAddresses& tables;
  const MixedPass& args;
  // A tile has 2^window_bits windows. If the block has fewer threads than that, each takes several in turn.
  u32 window_bits, block_windows, lane_bits;
  // The tile's number among those of all the rows, and in its own row.
  u64 number, row;
  u32 tile;
  // A spare thread is past the last row. It takes part in barriers, but writes nothing to global memory.
  bool is_spare;
  u32 first_address;
  const Real* entries;

  INLINE MixedTile(const WithMixed<MixedPass>& all) : tables(all.tables), args(all.args) {
    window_bits = args.tile_bits - WINDOW_BITS, lane_bits = min(window_bits, 5u);
    block_windows = max(blockDim.x, 1u << window_bits);
    number = (u64(blockIdx.x) * block_windows + threadIdx.x) >> window_bits;
    row = number >> (args.address_bits - args.tile_bits), tile = u32(number) & low_mask(args.address_bits - args.tile_bits);
    is_spare = row >= args.rows.count, row = is_spare ? args.rows.count - 1 : row;
    first_address = combined(args.basis + args.tile_bits, tile);
    entries = entries_of<Real>(args.rows, row);
    const u32 row_threads = min(blockDim.x, 1u << window_bits);
    Warming warming;
    warming.add<1>(tables.stages, args.stages, threadIdx.x, blockDim.x);
    warming.add<2>(tables.ops, args.reads[0], threadIdx.x, blockDim.x);
    warming.add<4>(entries, args.reads[1], threadIdx.x & row_threads - 1, row_threads);
    warming.add<2>(static_cast<const Real*>(tables.constants), args.reads[2], threadIdx.x, blockDim.x);
    warming.finish(args.tile_bits);
  }

  // Waits for the tile's other threads.
  INLINE void meet() const {
    if (window_bits > 5) __syncthreads();
    else __syncwarp();
  }

  template <typename Visit>
  INLINE void for_each_window(Visit visit) const {
#pragma unroll 1
    for (u32 window = threadIdx.x; window < block_windows; window += blockDim.x) visit(window);
  }

  // In shared memory, the gradient follows the block's states.
  template <bool ADJOINT>
  INLINE Real& at(u32 byte) const {
    return *reinterpret_cast<Real*>(shared_memory<char>() + (ADJOINT ? block_windows * sizeof(Values<Real>) : 0) + byte);
  }

  // The place at which this thread's row begins.
  INLINE u32 first_place() const { return combined(args.places + args.tile_bits, threadIdx.x >> window_bits); }

  // Calls visit(i, byte in shared memory, address) for a window's share of the tile. Neighbouring threads take
  // neighbouring addresses.
  template <typename Visit>
  INLINE void for_each_address(u32 window, Visit visit) const {
    const u32 *basis = args.basis + window_bits, *places = args.places + window_bits, size = sizeof(Real);
    const u32 steps[] = {basis[0], basis[1], basis[2], basis[3]};
    const u32 bytes[] = {places[0] * size, places[1] * size, places[2] * size, places[3] * size};
    u32 address = first_address, place = first_place();
#pragma unroll
    for (u32 bit = 0; bit < MOST_WINDOWS_BITS; bit++) {
      if ((window & low_mask(window_bits)) >> bit & 1) address ^= args.basis[bit], place ^= args.places[bit];
    }
    EACH_IN_WINDOW(i) visit(i, spanned(i, place * size, bytes), spanned(i, address, steps));
  }

  template <bool ADJOINT>
  INLINE void read(const void* source) const {
    const Real validity = Real(head_of(args.rows.heads, row, 0));
    const Real* state = static_cast<const Real*>(source) + (row << args.address_bits);
    for_each_window([&](u32 window) {
      Values<Real> found;
      if (source) for_each_address(window, [&](u32 i, u32, u32 address) { found[i] = is_spare ? 0 : state[address]; });
      else for_each_address(window, [&](u32 i, u32, u32 address) { found[i] = !ADJOINT && !(address & ~args.start_mask); });
      for_each_address(window, [&](u32 i, u32 byte, u32) { at<ADJOINT>(byte) = found[i] * validity; });
    });
  }

  template <bool ADJOINT>
  INLINE void write(void* target) const {
    if (!target || is_spare) return;
    Real* state = static_cast<Real*>(target) + (row << args.address_bits);
    for_each_window([&](u32 window) {
      for_each_address(window, [&](u32, u32 byte, u32 address) { state[address] = at<ADJOINT>(byte); });
    });
  }

  // Calls visit(word, byte in shared memory) for this thread's share of the words that lie in the tile.
  template <typename Visit>
  INLINE void for_each_word(Visit visit) const {
    u32 first = 0;
    for (u32 end = tile ? args.num_words : 0; first < end;) {
      const u32 middle = (first + end) / 2;
      if (tables.words[middle].tile < tile) first = middle + 1;
      else end = middle;
    }
    const u32 threads = min(blockDim.x, 1u << window_bits), origin = first_place();
    for (u32 word = first + (threadIdx.x & (threads - 1)); word < args.num_words; word += threads) {
      const WordPlace found = tables.words[word];
      if (found.tile != tile) break;
      visit(word, (found.place ^ origin) * sizeof(Real));
    }
  }
};

// One window in one stage: where its values lie, and which ops act on it.
template <typename Real>
struct MixedWindow {
  const MixedTile<Real>& tile;
  const TransferStage& stage;
  // For `put_sums`: this window's number in its tile, and the rest.
  u32 thread, lane_bits;
  bool is_spare;
  Real* sums;
  u32 first_byte, steps[WINDOW_BITS];
  const TransferOp *first_op, *end_of_ops;

  INLINE MixedWindow(const MixedTile<Real>& tile, const TransferStage& stage, u32 window)
      : tile(tile), stage(stage), thread(window & low_mask(tile.window_bits)), lane_bits(tile.lane_bits),
        is_spare(tile.is_spare) {
    const RowTables& rows = tile.args.rows;
    const u64 partial = (tile.number << tile.window_bits | thread) >> lane_bits;
    sums = static_cast<Real*>(rows.sensitivities) + partial * rows.num_sensitivities - rows.first_sensitivity;
    first_byte = opaque((stage.bases[0][window & 31] ^ stage.bases[1][window >> 5]) * sizeof(Real));
    const uint4 head = *reinterpret_cast<const uint4*>(&stage);
    EACH_OF_FOUR(bit) steps[bit] = opaque(((bit < 2 ? head.x : head.y) >> bit % 2 * 16 & 0xffff) * sizeof(Real));
    first_op = tile.tables.ops + head.z, end_of_ops = tile.tables.ops + head.w;
  }

  // Calls visit(i, value in shared memory) for the window that is `step` places from this one.
  template <bool ADJOINT, typename Visit>
  INLINE void for_each_value(u32 step, Visit visit) const {
    // The compiler would otherwise keep all sixteen addresses in registers from one call to the next.
    u32 first = first_byte ^ step * u32(sizeof(Real));
    if (ADJOINT) asm volatile("" : "+r"(first));
    EACH_IN_WINDOW(i) visit(i, tile.template at<ADJOINT>(spanned(i, first, steps)));
  }

  template <bool ADJOINT>
  INLINE void load(Values<Real>& values, u32 step = 0) const {
    for_each_value<ADJOINT>(step, [&](u32 i, Real value) { values[i] = value; });
  }

  template <bool ADJOINT>
  INLINE void store(const Values<Real>& values) const {
    for_each_value<ADJOINT>(0, [&](u32 i, Real& value) { value = values[i]; });
  }

  INLINE u32 address() const {
    u32 all = tile.first_address;
#pragma unroll 1
    for (u32 bits = thread; bits; bits &= bits - 1) all |= 1u << stage.address_bits[WINDOW_BITS + __ffs(bits) - 1];
    return all;
  }

  INLINE bool passes(const TransferOp& op) const {
    return !op.control_mask || (address() & op.control_mask) == op.control_value;
  }

  INLINE const Real* entries(const TransferOp& op) const {
    return (op.is_constant ? static_cast<const Real*>(tile.tables.constants) : tile.entries) + op.entry;
  }

  // Calls visit(i, value) for this window in an op's slot.
  template <typename Visit>
  INLINE void for_each_saved(const TransferOp& op, Visit visit) const {
    Real* first = static_cast<Real*>(tile.args.saved) + op.slot * tile.args.slot_len +
                  (tile.number << tile.args.tile_bits) + thread;
    if (!is_spare) EACH_IN_WINDOW(i) visit(i, first[i << tile.window_bits]);
  }

  // Calls visit(number, values) with the values of each of a scaling's terms in this window.
  template <typename Visit>
  INLINE void for_each_term(const TransferOp& op, Visit visit) const {
    const uint8_t* bits = stage.address_bits;
    const u32 first = address(), units[] = {1u << bits[0], 1u << bits[1], 1u << bits[2], 1u << bits[3]};
#pragma unroll 1
    for (u32 at = op.terms[0]; at < op.terms[1]; at++) {
      const ScaleTerm term = tile.tables.terms[at];
      visit(at - op.terms[0], [&](u32 i) { return Real(value_of(term, spanned(i, first, units))); });
    }
  }

  INLINE void find_factors(const TransferOp& op, Values<Real>& factors) const {
    EACH_IN_WINDOW(i) factors[i] = 0;
    for_each_term(op, [&](u32 number, auto term) {
      const Real entry = entries(op)[number];
      EACH_IN_WINDOW(i) factors[i] = fma(entry, term(i), factors[i]);
    });
  }
};
