// The diagonal of the layers family: a phase that is quadratic in the bits of the index.
//
// A block turns its rows into terms once, in shared memory. Bits that are fixed in the tile go into
// a field for each slot and a constant, and each thread adds its own bits to those. From there an
// amplitude costs two integer additions and a sine.
#pragma once
#include "rows.cuh"
#include "sums.cuh"
#include "tile.cuh"
#include "turns.cuh"

constexpr u32 MOST_FOLDED_BITS = 4;

// Of the term for slots, or qubits, j <= k.
__host__ __device__ constexpr u32 term_index(u32 j, u32 k) { return k * (k + 1) / 2 + j; }

// Of qubits j != k in the order (0,1), (0,2), ..., (n-2,n-1).
INLINE u32 pair_index(u32 n, u32 j, u32 k) { return min(j, k) * (2 * n - min(j, k) - 3) / 2 + max(j, k) - 1; }

// Shares the terms of some rows among a block: visit(j, k, first row, step between rows).
template <u32 THREADS, typename Visit>
INLINE void for_each_term(u32 terms, Visit visit) {
  const u32 step = max(THREADS / terms, 1u), first_row = threadIdx.x / terms;
  if (first_row >= step) return;
#pragma unroll 1
  for (u32 term = threadIdx.x % terms; term < terms; term += THREADS) {
    const u32 k = u32(sqrtf(2 * term + 0.5f) - 0.5f);
    visit(term - term_index(0, k), k, first_row, step);
  }
}

// Where one term's angle comes from. With parities it is half the gate's angle.
struct TermSource {
  u32 first_column, second_column, count;

  INLINE TermSource(const LayersArgs& args, u32 j, u32 k) : first_column(j), second_column(k), count(1) {
    if (j == k) return;
    const u32 n = args.batch.num_qubits, pair = pair_index(n, j, k);
    if (args.parities) count = args.counts[pair];
    else first_column = second_column = n + pair;
  }

  INLINE double angle(const LayersArgs& args, u64 row) const {
    const double first = read_real(args.batch.rows, row, first_column);
    if (!args.parities) return first;
    const double second = read_real(args.batch.rows, row, second_column);
    return 0.5 * (args.scale * (first_column == second_column ? first : (first - args.shift) * (second - args.shift)));
  }
};

__device__ __noinline__ bool is_bad_row(const LayersArgs& args, u64 row) {
  for (u32 k = 0; k < args.batch.num_qubits; k++) {
    for (u32 j = 0; j <= k; j++) {
      const TermSource source(args, j, k);
      if (source.count && !isfinite(source.angle(args, row))) return true;
    }
  }
  return false;
}

template <typename Tile, Sines SINES, bool CONJUGATE>
struct Phases {
  using Real = typename Tile::Real;
  using Turn = Turns<Real>;
  static constexpr int R = Tile::R, L = Tile::L, HELD = Tile::HELD, PACKED = Pack<Turn>::SIZE;

  const LayersArgs& args;
  const Placement<R, L>& place;
  Real magnitude;

  // Shared memory holds the tile, a table of 2^R factors for each value of the folded bits, and the rows.
  INLINE u32 slots() const { return max(place.n, u32(R)); }
  INLINE Complex<Real>* fold_table() const { return shared_memory<Complex<Real>>() + Tile::SHARED_AMPLITUDES; }
  INLINE Turn* terms_of(u32 row) const {
    // An odd number of packs keeps rows in different banks.
    const u32 packs = (term_index(0, slots()) + slots() + PACKED) / PACKED | 1;
    return reinterpret_cast<Turn*>(fold_table() + (low_mask(args.pass.folded_bits) << R)) + row * packs * PACKED;
  }
  // The constant follows the last field.
  INLINE Turn* fields_of(u32 row) const { return terms_of(row) + term_index(0, slots()); }
  // What a pair's term is multiplied by where both bits are set: b xor c = b + c - 2 b c.
  INLINE Turn coupling() const { return args.parities ? Turn(-4) : 1; }

  INLINE Phases(const LayersArgs& args, const Placement<R, L>& place) : args(args), place(place), magnitude(Real(args.magnitude)) {}

  // The whole block must call this, and then `fix`.
  INLINE void read_terms() {
    bool bad = false;
    for_each_term<Tile::THREADS>(term_index(0, slots()), [&](u32 j, u32 k, u32 first_row, u32 step) {
      const auto qubit = [&](u32 slot) { return k < place.n ? qubit_of_bit(args.batch, place.bit_of_slot(slot)) : 0; };
      const TermSource source(args, qubit(j), qubit(k));
#pragma unroll 1
      for (u32 row = first_row; row < place.rows; row += step) {
        const double angle = k < place.n && source.count ? source.angle(args, place.first_row + row) : 0;
        bad |= !isfinite(angle);
        const Turn term = to_turns<Real>(CONJUGATE ? -angle : angle) * source.count;
        terms_of(row)[term_index(j, k)] = term;
        if (j == k) fields_of(row)[k] = term;
        if (k == 0) fields_of(row)[slots()] = 0;
      }
    });
    const u64 row = place.first_row + place.own_row();
    if (__syncthreads_or(bad) && place.own_row() < place.rows && (place.rows == 1 || is_bad_row(args, row))) {
      magnitude = Real(not_a_number());
      if ((threadIdx.x & low_mask(place.row_bits - R)) == 0) report_bad_row(args.batch.status, row);
    }
  }

  // Makes the fields and constants for these values of the slots from L on.
  INLINE void fix(u32 fixed) const {
    if (!args.parities && place.n <= L) return;
    const u32 lane_bits = 32 - __clz(slots() - 1), set = fixed << L;
#pragma unroll 1
    for (u32 entry = threadIdx.x; (entry & ~31u) < place.rows << lane_bits; entry += Tile::THREADS) {
      const u32 row = entry >> lane_bits, k = entry & low_mask(lane_bits);
      const bool exists = row < place.rows && k < slots();
      Turn constant = 0;
      if (exists) {
        const Turn* terms = terms_of(row);
        Turn all = 0, up_to = 0, with_set = 0, with_set_below = 0;
#pragma unroll 4
        for (u32 j = 0; j < slots(); j++) {
          const Turn term = terms[j < k ? term_index(j, k) : term_index(k, j)];
          all += term;
          if (j != k && (set >> j) & 1) with_set += term;
          if (j == k) up_to = all, with_set_below = with_set;
        }
        const Turn linear = args.parities ? 2 * all : terms[term_index(k, k)];
        fields_of(row)[k] = linear + coupling() * with_set;
        if ((set >> k) & 1) constant = linear + coupling() * with_set_below;
        if (args.centred) constant -= up_to;
      }
      constant = lane_sum(constant, lane_bits);
      if (exists && k == 0) fields_of(row)[slots()] = constant;
    }
    __syncthreads();
  }

  // Multiplies the tile, whose window must be the lowest, by the diagonal; or sets it to the diagonal.
  template <bool SETS>
  INLINE void apply(Tile& tile) const {
    const u32 row = min(place.own_row(), place.rows - 1);
    const auto* packs = reinterpret_cast<const Pack<Turn>*>(terms_of(row));
    const auto term = [&](u32 j, u32 k) {
      const Pack<Turn> pack = packs[term_index(j, k) / PACKED];
      return pack.values[term_index(j, k) % PACKED];
    };
    const Turn* fields = fields_of(row);
    const auto is_set = [](u32 slot) { return Turn((threadIdx.x >> (slot - R)) & 1); };

    Turn phase = fields[slots()], pairs = 0, steps[R] = {};
#pragma unroll
    for (u32 k = R; k < L; k++) {
      if (k >= place.n) break;
      Turn below = 0;
#pragma unroll
      for (u32 j = 0; j < L; j++) {
        if (j < R) steps[j] += is_set(k) * term(j, k);
        else if (j < k) below += is_set(j) * term(j, k);
      }
      pairs += is_set(k) * below;
      phase += is_set(k) * fields[k];
    }
    Turn couplings[R][R];
#pragma unroll
    for (u32 k = 0; k < R; k++) {
      steps[k] = fields[k] + coupling() * steps[k];
#pragma unroll
      for (u32 j = 0; j < R; j++) couplings[j][k] = j < k ? coupling() * term(j, k) : 0;
    }
    spread<SETS, R, 0>(tile, phase + coupling() * pairs, steps, couplings);
  }

  // Visits the amplitudes from FIRST whose lowest BITS bits are free. Setting bit k adds steps[k].
  template <bool SETS, int BITS, int FIRST>
  INLINE void spread(Tile& tile, Turn phase, const Turn (&steps)[R], const Turn (&couplings)[R][R]) const {
    if constexpr (BITS == 0) {
      const Complex<Real> factor = unit<SINES>(phase) * magnitude;
      tile.values[FIRST] = SETS ? factor : tile.values[FIRST] * factor;
    } else {
      spread<SETS, BITS - 1, FIRST>(tile, phase, steps, couplings);
      Turn coupled[R];
#pragma unroll
      for (int j = 0; j < R; j++) coupled[j] = steps[j] + couplings[j][BITS - 1];
      spread<SETS, BITS - 1, FIRST + (1 << (BITS - 1))>(tile, phase + steps[BITS - 1], coupled, couplings);
    }
  }

  // Folding transforms a few bits outside the tile with no exchange between blocks: each block sums
  // over all their values h itself. Relative to h = 0, the term for h is a factor that depends on the
  // thread times one that depends on the amplitude within it, which this tabulates. Call it before `fix`.
  INLINE void tabulate_fold() const {
    const Turn* terms = terms_of(0);
    for (u32 entry = threadIdx.x; entry < low_mask(args.pass.folded_bits) << R; entry += Tile::THREADS) {
      const u32 folded = (entry >> R) + 1;
      Turn phase = 0;
#pragma unroll 1
      for (u32 f = 0; f < args.pass.folded_bits; f++) {
        if (!((folded >> f) & 1)) continue;
#pragma unroll
        for (u32 j = 0; j < R; j++) phase += ((entry >> j) & 1) * terms[term_index(j, L + f)];
        for (u32 g = 0; g < f; g++) phase += ((folded >> g) & 1) * terms[term_index(L + g, L + f)];
      }
      store(fold_table() + entry, unit<Sines::Precise>(coupling() * phase));
    }
  }

  // Sets the tile to that sum. The fields must be those for h = 0, whose diagonal is applied next.
  INLINE void fold(Tile& tile) const {
    constexpr Turn HALF = Turn(1) << (8 * sizeof(Turn) - 1);
    Turn steps[MOST_FOLDED_BITS] = {};
#pragma unroll
    for (u32 f = 0; f < MOST_FOLDED_BITS; f++) {
      if (f >= args.pass.folded_bits) break;
#pragma unroll
      for (u32 j = R; j < L; j++) steps[f] += ((threadIdx.x >> (j - R)) & 1) * terms_of(0)[term_index(j, L + f)];
      steps[f] = fields_of(0)[L + f] + coupling() * steps[f] + ((place.fixed >> f) & 1) * HALF;
    }
#pragma unroll
    for (int i = 0; i < HELD; i++) tile.values[i] = {1, 0};
    using Factors = Pack<Complex<Real>>;
    const Factors* table = reinterpret_cast<const Factors*>(fold_table());
#pragma unroll 1
    for (u32 folded = 1; folded >> args.pass.folded_bits == 0; folded++, table += HELD / Factors::SIZE) {
      Turn phase = 0;
#pragma unroll
      for (u32 f = 0; f < MOST_FOLDED_BITS; f++) phase += ((folded >> f) & 1) * steps[f];
      const Complex<Real> of_thread = unit<SINES>(phase);
#pragma unroll
      for (int i = 0; i < HELD; i += Factors::SIZE) {
        const Factors factors = table[i / Factors::SIZE];
#pragma unroll
        for (int j = 0; j < Factors::SIZE; j++) tile.values[i + j] = multiply_add(of_thread, factors.values[j], tile.values[i + j]);
      }
    }
  }
};
