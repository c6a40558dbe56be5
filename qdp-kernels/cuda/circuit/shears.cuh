// A stage of shears. They read only their sources and change only their targets, so their order is free, and a thread
// may read any source of its tile from shared memory.
#pragma once
#include "staged.cuh"

// A window's share of an op's shears.
template <typename Real>
struct Shears {
  const Staged<Real>& staged;
  const WindowOp& op;
  const Parity* words;

  INLINE Shears(const Staged<Real>& staged, const WindowOp& op)
      : staged(staged), op(op), words(staged.tile.tables.parities + op.first) {}

  // A bit for each amplitude of the window, set if the place that lies `step` from it is a target.
  INLINE u32 targets_at(u32 step) const { return staged.let_through(words - op.operand, words, step); }

  // A bit for each amplitude of the window, set if the word's parity is odd there.
  INLINE u32 signs_of(const Parity& word) const { return staged.is_odd(word) ? ~pattern_of(word) : pattern_of(word); }

  INLINE Complex<Real> turned(Complex<Real> value) const {
    return op.kind == WindowOp::SHEAR_IMAGINARY ? Complex<Real>{-value.im, value.re} : value;
  }

  INLINE Complex<Real> turned_back(Complex<Real> value) const { return conjugate(turned(conjugate(value))); }

  template <bool ADJOINT>
  INLINE void add(u32 i, Complex<Real> change) const {
    store(staged.template slot<ADJOINT>(i), load(staged.template slot<ADJOINT>(i)) + change);
  }

  INLINE void run() const {
    const u32 targets = targets_at(0);
    Window<Real> changes = {};
#pragma unroll 1
    for (const Parity* next = words; next < words + op.count; next++) {
      const Parity word = *next;
      const Real angle = staged.tile.table[word.entry];
      if (angle == 0) continue;
      const u32 signs = signs_of(word);
      EACH_IN_WINDOW(i) {
        if (!(targets >> i & 1)) continue;
        const Complex<Real> source = load(staged.template slot<false>(i, place_of(word)));
        changes[i] = changes[i] + source * (signs >> i & 1 ? -angle : angle);
      }
    }
    EACH_IN_WINDOW(i) {
      if (targets >> i & 1) add<false>(i, turned(changes[i]));
    }
  }

  // The state's targets lose what they gained, and the gradient's sources gain from its targets.
  INLINE void undo() const {
    const u32 targets = targets_at(0), sources = targets_at(place_of(*words));
    Window<Real> changes = {}, adjoint;
    EACH_IN_WINDOW(i) adjoint[i] = turned_back(load(staged.template slot<true>(i)));
#pragma unroll 1
    for (const Parity* next = words; next < words + op.count; next++) {
      const Parity word = *next;
      const Real angle = staged.tile.table[word.entry];
      const u32 step = place_of(word), signs = signs_of(word) ^ (__popc(word.mask & step) & 1 ? sources : 0);
      Real sensitivity[1] = {};
      EACH_IN_WINDOW(i) {
        const Real sign = signs >> i & 1 ? -1 : 1;
        if (targets >> i & 1) {
          const Complex<Real> source = load(staged.template slot<false>(i, step)) * sign;
          sensitivity[0] = fma(adjoint[i].re, source.re, fma(adjoint[i].im, source.im, sensitivity[0]));
          changes[i] = changes[i] + source * -angle;
        } else if (sources >> i & 1 && angle != 0) {
          changes[i] = changes[i] + load(staged.template slot<true>(i, step)) * (sign * angle);
        }
      }
      if (word.sum != NONE) put_sums(staged.tile, sensitivity, [&](u32) { return word.sum; });
    }
    EACH_IN_WINDOW(i) {
      if (targets >> i & 1) add<false>(i, turned(changes[i]));
      else if (sources >> i & 1) add<true>(i, turned_back(changes[i]));
    }
  }
};

template <bool UNDOES, typename Real>
INLINE void run_shears(const Tile<Real>& tile, const Stage& stage) {
  const Staged<Real> staged(tile, stage);
#pragma unroll 1
  for (u32 at = stage.ops[0]; at < stage.ops[1]; at++) {
    const WindowOp op = tile.tables.ops[at];
    const Shears<Real> shears(staged, op);
    if constexpr (UNDOES) shears.undo();
    else shears.run();
  }
}
