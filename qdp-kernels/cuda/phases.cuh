// The diagonal of the layers family: a phase that is quadratic in the bits of the index.
//
// The phase is the sum of t_kk m_k and of ±t_jk m_j m_k. For listed phases m is a bit's value, 0 or 1. For
// parities it is -1 or 1, pairs take the minus sign, and unless they are centred every t is added once more.
//
// A block turns its rows into terms once, in shared memory. The bits that are fixed in the tile reduce to a constant
// and to a field for each slot: the factor of that slot's m. Each thread adds its own bits to those. From there an
// amplitude costs two integer additions and a sine.
#pragma once
#include "rows.cuh"
#include "sums.cuh"
#include "tile.cuh"
#include "turns.cuh"

// The index of the term for the slots, or qubits, j <= k.
__host__ __device__ constexpr u32 term_index(u32 j, u32 k) { return k * (k + 1) / 2 + j; }

// The index of the pair of qubits j != k, in the order (0,1), (0,2), ..., (n-2,n-1).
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

  INLINE TermSource(const Layers& args, u32 j, u32 k) : first_column(j), second_column(k), count(1) {
    if (j == k) return;
    const u32 n = args.batch.num_qubits, pair = pair_index(n, j, k);
    if (args.parities) count = args.counts[pair];
    else first_column = second_column = n + pair;
  }

  INLINE double angle(const Layers& args, double first, double second) const {
    if (!args.parities) return first;
    return 0.5 * (args.scale * (first_column == second_column ? first : (first - args.shift) * (second - args.shift)));
  }
};

__device__ __noinline__ bool is_bad_row(const Layers& args, u64 row) {
  for (u32 k = 0; k < args.batch.num_qubits; k++) {
    for (u32 j = 0; j <= k; j++) {
      const TermSource source(args, j, k);
      const auto value = [&](u32 column) { return read_real(args.batch.rows, row, column); };
      if (source.count && !isfinite(source.angle(args, value(source.first_column), value(source.second_column)))) {
        return true;
      }
    }
  }
  return false;
}

template <typename Tile, Sines SINES, bool CONJUGATE>
struct Phases {
  using Real = typename Tile::Real;
  using Turn = Turns<Real>;
  static constexpr int R = Tile::R, L = Tile::L, HELD = Tile::HELD, PACKED = Pack<Turn>::SIZE;

  const Layers& args;
  const Placement<R, L>& place;
  Real magnitude;

  // Shared memory holds the tile, the table of fold.cuh, and the rows.
  INLINE u32 slots() const { return max(place.n, u32(R)); }
  INLINE Complex<Real>* fold_table() const { return shared_memory<Complex<Real>>() + Tile::SHARED_AMPLITUDES; }
  INLINE u32 fold_table_size() const { return args.pass.folded_bits ? 2 * HELD << args.pass.folded_bits : 0; }
  // An odd number of packs keeps rows in different banks.
  INLINE u32 turns_per_row() const { return ((term_index(0, slots()) + slots() + PACKED) / PACKED | 1) * PACKED; }
  INLINE Turn* terms_of(u32 row) const {
    return reinterpret_cast<Turn*>(fold_table() + fold_table_size()) + row * turns_per_row();
  }
  // A row's fields, followed by its constant. A long row has such a set for each of the neighbouring tiles that the
  // block folds or runs through.
  INLINE Turn* fields_of(u32 row, u32 tile = 0) const {
    return terms_of(row) + term_index(0, slots()) + (tile & low_mask(neighbour_bits())) * (slots() + 1);
  }
  INLINE u32 neighbour_bits() const { return max(args.run_bits, args.pass.folded_bits); }
  // The m of the lowest bit of `bits`, and how much setting a bit raises it.
  INLINE Turn value(u32 bits) const { return bits & 1 ? 1 : -Turn(args.parities); }
  INLINE Turn rise() const { return 1 + args.parities; }
  INLINE Turn pair_sign() const { return args.parities ? Turn(-1) : 1; }
  // What setting both bits of a pair adds beyond setting each, in units of its term.
  INLINE Turn coupling() const { return args.parities ? Turn(-4) : 1; }

  INLINE Phases(const Layers& args, const Placement<R, L>& place)
      : args(args), place(place), magnitude(Real(args.magnitude)) {}

  // The whole block must call this or `read_own_parities`, and then `fix`.
  INLINE void read_terms() {
    bool bad = false;
    for_each_term<Tile::THREADS>(term_index(0, slots()), [&](u32 j, u32 k, u32 first_row, u32 step) {
      const auto qubit = [&](u32 slot) { return k < place.n ? qubit_of_bit(args.batch, place.bit_of_slot(slot)) : 0; };
      const TermSource source(args, qubit(j), qubit(k));
      const u32 count = k < place.n ? source.count : 0, jump = step * turns_per_row();
      Column firsts(args.batch.rows, place.first_row + first_row, step, source.first_column);
      Column seconds(args.batch.rows, place.first_row + first_row, step, source.second_column);
      // A field starts as its slot's own term, and `fix` adds the rest. The thread of the pair (0, 1) sets the constant
      // to 0.
      Turn *term = terms_of(first_row) + term_index(j, k), *field = fields_of(first_row) + (j == k ? k : slots());
#pragma unroll 1
      for (u32 row = first_row; row < place.rows;) {
        firsts.read_run(count ? place.rows - row : 0);
        if (args.parities) seconds.read_run(count ? place.rows - row : 0);
#pragma unroll
        for (u32 i = 0; i < Column::RUN; i++, row += step, term += jump, field += jump) {
          if (row >= place.rows) break;
          const Turn turns = term_of(source.angle(args, firsts.values[i], seconds.values[i]), count, bad);
          *term = turns;
          if (j == k || k == 1) *field = j == k ? turns : 0;
        }
      }
    });
    finish_terms(bad);
  }

  // Parities of at most R qubits have nearly as many terms as amplitudes. But each thread holds one such row,
  // so it can make them all from a few values in its registers.
  INLINE void read_own_parities() {
    const u64 row = place.first_row + min(threadIdx.x, place.rows - 1);
    const auto qubit = [&](u32 slot) { return qubit_of_bit(args.batch, slot); };
    Turn *terms = terms_of(threadIdx.x), *fields = fields_of(threadIdx.x);
    double values[R];
    bool bad = false;
#pragma unroll
    for (u32 k = 0; k < R; k++) {
      if (k < place.n) values[k] = read_real(args.batch.rows, row, qubit(k));
#pragma unroll
      for (u32 j = 0; j <= k; j++) {
        Turn turns = 0;
        if (k < place.n) {
          const TermSource source(args, qubit(j), qubit(k));
          turns = term_of(source.angle(args, values[j], values[k]), source.count, bad);
        }
        terms[term_index(j, k)] = turns;
        if (j == k) fields[k] = turns;
      }
    }
    fields[R] = 0;
    finish_terms(bad);
  }

  INLINE static Turn term_of(double angle, u32 count, bool& bad) {
    bad |= count && !isfinite(angle);
    return to_turns<Real>(CONJUGATE ? -angle : angle) * count;
  }

  // Waits for all terms. If any was `bad`, finds and reports its row, whose state becomes NaN.
  INLINE void finish_terms(bool bad) {
    const u64 row = place.first_row + place.own_row();
    if (__syncthreads_or(bad) && place.own_row() < place.rows && (place.rows == 1 || is_bad_row(args, row))) {
      magnitude = Real(not_a_number());
      if ((threadIdx.x & low_mask(place.row_bits - R)) == 0) report_bad_row(args.batch.status, row);
    }
  }

  // Makes the fields and constants of each row, or of each neighbouring tile.
  INLINE void fix() const {
    const bool adds_terms = args.parities && !args.centred;
    if (!adds_terms && place.n <= L) return;
    const u32 lane_bits = 32 - __clz(slots() - 1), sets = place.rows << neighbour_bits();
#pragma unroll 1
    for (u32 entry = threadIdx.x; (entry & ~31u) < sets << lane_bits; entry += Tile::THREADS) {
      const u32 set = entry >> lane_bits, row = set >> neighbour_bits(), k = entry & low_mask(lane_bits);
      const u32 fixed = place.fixed ^ ((place.fixed ^ set) & low_mask(neighbour_bits()));
      const bool exists = set < sets && k < slots();
      Turn constant = 0;
      if (exists) {
        const Turn* terms = terms_of(row);
        Turn field = terms[term_index(k, k)];
#pragma unroll 4
        for (u32 j = L; j < place.n; j++) {
          const Turn term = terms[j < k ? term_index(j, k) : term_index(k, j)], m = value(fixed >> (j - L));
          if (j == k) constant = m * field;
          else field += pair_sign() * m * term;
        }
        fields_of(row, fixed)[k] = field;
        if (adds_terms) {
#pragma unroll 4
          for (u32 j = 0; j <= k; j++) constant += terms[term_index(j, k)];
        }
      }
      constant = lane_sum(constant, lane_bits);
      if (exists && k == 0) fields_of(row, fixed)[slots()] = constant;
    }
    __syncthreads();
  }

  // Whether a thread's amplitudes in this window are all of one row.
  INLINE bool can_apply_in(u32 window) const { return window + R <= slots(); }

  // Multiplies the tile by the diagonal or, with SETS, sets it to the diagonal. The lowest `cleared` of the fixed bits
  // are taken as 0. In this function the window's bits are numbered first, and then the thread's.
  template <u32 WINDOW, bool SETS = false>
  INLINE void apply(Tile& tile, u32 cleared = 0) const {
    const u32 row = min(place.own_row(), place.rows - 1);
    const auto* packs = reinterpret_cast<const Pack<Turn>*>(terms_of(row));
    const auto term = [&](u32 j, u32 k) {
      const u32 a = Tile::slot_of(WINDOW, j), b = Tile::slot_of(WINDOW, k), index = term_index(min(a, b), max(a, b));
      const Pack<Turn> pack = packs[index / PACKED];
      return pack.values[index % PACKED];
    };
    const Turn* fields = fields_of(row, place.fixed >> cleared << cleared);
    const auto own = [&](u32 k) { return value(threadIdx.x >> (k - R)); };

    Turn phase = fields[slots()], pairs = 0, steps[R] = {};
#pragma unroll
    for (u32 k = R; k < L; k++) {
      if (k >= WINDOW + R && k >= place.n) break;
      Turn below = 0;
#pragma unroll
      for (u32 j = 0; j < L; j++) {
        if (j < R) steps[j] += own(k) * term(j, k);
        else if (j < k) below += own(j) * term(j, k);
      }
      pairs += own(k) * below;
      phase += own(k) * fields[Tile::slot_of(WINDOW, k)];
    }
    Turn couplings[R][R];
#pragma unroll
    for (u32 k = 0; k < R; k++) {
      steps[k] = fields[WINDOW + k] + pair_sign() * steps[k];
#pragma unroll
      for (u32 j = 0; j < R; j++) couplings[j][k] = j < k ? coupling() * term(j, k) : 0;
    }
    if (args.parities) {
      // With parities a clear bit has m = -1, so the window's bits add to the phase even where they are clear.
#pragma unroll
      for (u32 k = 0; k < R; k++) {
        phase -= steps[k];
#pragma unroll
        for (u32 j = 0; j < R; j++) {
          if (j != k) steps[k] += term(j, k);
          if (j < k) pairs += term(j, k);
        }
        steps[k] *= 2;
      }
    }
    spread<SETS, R, 0>(tile, phase + pair_sign() * pairs, steps, couplings);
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
};
