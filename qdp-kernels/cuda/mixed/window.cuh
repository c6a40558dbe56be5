// Arithmetic on the 16 Pauli values that a thread holds in registers. Every index is known at compile time.
#pragma once
#include "../circuit/window.cuh"
#include "rows.cuh"

template <typename Real>
using Values = Real[WINDOW];

// The index of a letter of the lower or the higher digit, beside the letter `other` of the other one.
template <bool HIGH>
INLINE constexpr u32 index_of(u32 letter, u32 other) { return HIGH ? other + 4 * letter : letter + 4 * other; }

// A matrix on one digit. If it is affine, its first row is (1, 0, 0, 0).
template <typename Real, bool AFFINE>
struct DigitMap {
  Pack<Real, 4> rows[4];

  INLINE static DigitMap at(const Real* entries) {
    DigitMap map;
    EACH_OF_FOUR(i) {
      if (i > 0 || !AFFINE) map.rows[i] = reinterpret_cast<const Pack<Real, 4>*>(entries)[i - AFFINE];
    }
    return map;
  }

  // Each value's own share enters last, so that it is updated in place and no register is copied.
  template <bool HIGH, bool TRANSPOSED = false>
  INLINE void apply(Values<Real>& values) const {
    EACH_OF_FOUR(other) {
      Real rest[4];
      EACH_OF_FOUR(i) {
        bool is_first = true;
        EACH_OF_FOUR(j) {
          if (j == i || (AFFINE && (TRANSPOSED ? j : i) == 0)) continue;
          const Real factor = TRANSPOSED ? rows[j].values[i] : rows[i].values[j], value = values[index_of<HIGH>(j, other)];
          rest[i] = is_first ? factor * value : fma(factor, value, rest[i]), is_first = false;
        }
      }
      EACH_OF_FOUR(i) {
        Real& value = values[index_of<HIGH>(i, other)];
        if (!AFFINE || i > 0) value = fma(rows[i].values[i], value, rest[i]);
        else if (TRANSPOSED) value += rest[0];
      }
    }
  }

  // Undoes an affine map, by the cofactors of its lower right part.
  template <bool HIGH>
  INLINE void undo(Values<Real>& values) const {
    const auto entry = [&](u32 i, u32 j) { return rows[1 + i % 3].values[1 + j % 3]; };
    Real inverse[3][3];
#pragma unroll
    for (u32 at = 0; at < 9; at++) {
      const u32 i = at / 3, j = at % 3;
      inverse[j][i] = fma(entry(i + 1, j + 1), entry(i + 2, j + 2), -entry(i + 1, j + 2) * entry(i + 2, j + 1));
    }
    const Real scale = 1 / fma(entry(0, 0), inverse[0][0], fma(entry(0, 1), inverse[1][0], entry(0, 2) * inverse[2][0]));
#pragma unroll
    for (u32 at = 0; at < 9; at++) inverse[at / 3][at % 3] *= scale;
    EACH_OF_FOUR(other) {
      const auto moved = [&](u32 i) {
        return fma(-rows[i].values[0], values[index_of<HIGH>(0, other)], values[index_of<HIGH>(i, other)]);
      };
      const Real x = moved(1), z = moved(2), y = moved(3);
#pragma unroll
      for (u32 i = 0; i < 3; i++) {
        values[index_of<HIGH>(1 + i, other)] = fma(inverse[i][0], x, fma(inverse[i][1], z, inverse[i][2] * y));
      }
    }
  }

  // The derivatives by the entries, in their order, given the values before the map and the gradient after it.
  template <bool HIGH>
  INLINE static void differentiate(const Values<Real>& values, const Values<Real>& adjoint, Values<Real>& sums) {
    EACH_IN_WINDOW(at) {
      const u32 i = at / 4 + AFFINE, j = at % 4;
      if (i == 4) continue;
      sums[at] = adjoint[index_of<HIGH>(i, 0)] * values[index_of<HIGH>(j, 0)];
      EACH_OF_FOUR(other) {
        if (other) sums[at] = fma(adjoint[index_of<HIGH>(i, other)], values[index_of<HIGH>(j, other)], sums[at]);
      }
    }
  }
};

// A CNOT that this digit controls, and a factor for all values but the first. Its matrix is symmetric.
template <bool HIGH, typename Real>
INLINE void cnot(Values<Real>& values, Real factor) {
  EACH_OF_FOUR(control) EACH_OF_FOUR(target) {
    const u32 own = index_of<HIGH>(control, target), image = index_of<HIGH>(control ^ (target & 2), target ^ (control & 1));
    if (own == 0 || image < own) continue;
    const Real signed_factor = control & target >> 1 & ~(target ^ control >> 1) & 1 ? -factor : factor;
    const Real first = values[own], second = values[image];
    values[own] = second * signed_factor, values[image] = first * signed_factor;
  }
}

template <typename Real>
INLINE void multiply(Values<Real>& values, const Real* factors) {
  EACH_OF_FOUR(i) {
    const auto some = reinterpret_cast<const Pack<Real, 4>*>(factors)[i];
    EACH_OF_FOUR(j) values[4 * i + j] *= some.values[j];
  }
}

// Adds a 16 x 16 block of a column-major matrix with so many rows, times the values.
template <typename Real>
INLINE void add_product(const Real* block, u32 rows, const Values<Real>& values, Values<Real>& sums) {
  EACH_IN_WINDOW(j) EACH_OF_FOUR(part) {
    const auto some = reinterpret_cast<const Pack<Real, 4>*>(block + j * rows)[part];
    EACH_OF_FOUR(i) sums[4 * part + i] = fma(some.values[i], values[j], sums[4 * part + i]);
  }
}

INLINE int value_of(const ScaleTerm& term, u32 address) {
  const u32 bits = address & term.mask;
  if (term.kind == TermKind::AllZero) return bits == 0;
  const u32 is_negative = term.kind == TermKind::Sign ? __popc(bits) : __popc(bits & bits >> 1 & 0x55555555) >> 1;
  return is_negative & 1 ? -1 : 1;
}
