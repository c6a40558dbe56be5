// From the values of a circuit's expressions to each row's entries, and from sensitivities back to those values.
// There is a thread for each recipe of each row.
#pragma once
#include "rows.cuh"

template <typename Real>
struct Square {
  Real at[4][4];

  // This times `right`, or with TRANSPOSED the transpose of this.
  template <bool TRANSPOSED>
  INLINE Square times(const Square& right) const {
    Square product = {};
    EACH_OF_FOUR(i) EACH_OF_FOUR(k) EACH_OF_FOUR(j) {
      product.at[i][j] = fma(TRANSPOSED ? at[k][i] : at[i][k], right.at[k][j], product.at[i][j]);
    }
    return product;
  }

  INLINE void turn(u32 from, u32 to, Real cosine, Real sine) {
    EACH_OF_FOUR(j) {
      const Real a = at[from][j], b = at[to][j];
      at[from][j] = fma(cosine, a, -sine * b), at[to][j] = fma(sine, a, cosine * b);
    }
  }
};

// Calls visit(from, to) with the rows that a turn takes one toward the other, known at compile time.
template <typename Visit>
INLINE void with_plane(FactorKind axis, Visit visit) {
  if (axis == FactorKind::X) visit(3, 2);
  else if (axis == FactorKind::Y) visit(2, 1);
  else visit(1, 3);
}

template <typename Real>
struct RowRecipe {
  const MixedAddresses& tables;
  const Transfers& args;
  u64 row;
  Recipe recipe;

  INLINE RowRecipe(const WithMixed<Transfers>& all)
      : tables(all.tables),
        args(all.args),
        row(thread_number() / args.num_recipes),
        recipe(tables.recipes[thread_number() - row * args.num_recipes]) {}

  INLINE double value(u32 source) const { return value_of(tables.sources[source], args, row); }

  INLINE void put_derivative(u32 source, double derivative) const {
    if (double* target = derivative_of(tables.sources[source], args, row)) *target = derivative;
  }

  INLINE Square<Real> matrix(const TransferFactor& factor) const {
    Square<Real> found;
    if (factor.kind == FactorKind::Matrix) {
      const auto* rows = reinterpret_cast<const Pack<Real, 4>*>(static_cast<const Real*>(tables.constants) + factor.first);
      EACH_OF_FOUR(i) {
        const Pack<Real, 4> row = rows[i];
        EACH_OF_FOUR(j) found.at[i][j] = row.values[j];
      }
    } else {
      EACH_OF_FOUR(i) EACH_OF_FOUR(j) found.at[i][j] = Real(value(factor.first + 4 * i + j));
    }
    return found;
  }

  // The product of the factors before `end`.
  INLINE Square<Real> product(u32 end) const {
    Square<Real> all = {{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}};
#pragma unroll 1
    for (u32 at = recipe.parts[0]; at < end; at++) {
      const TransferFactor factor = tables.factors[at];
      if (factor.kind > FactorKind::Z) {
        all = matrix(factor).template times<false>(all);
        continue;
      }
      const Real cosine = Real(value(factor.first)), sine = Real(value(factor.first + 1));
      with_plane(factor.kind, [&](u32 from, u32 to) { all.turn(from, to, cosine, sine); });
    }
    return all;
  }
};

template <typename Real>
INLINE void mixed_transfers(const WithMixed<Transfers>& all) {
  const RowRecipe<Real> own(all);
  if (own.row >= own.args.rows.count) return;
  const Recipe& recipe = own.recipe;
  Real* entries = entries_of<Real>(own.args.rows, own.row) + recipe.entry;
  if (recipe.num_entries == 0) {
    if (!isfinite(own.value(recipe.parts[0]))) refuse_row(own.args.rows.heads, all.status, own.row);
  } else if (recipe.num_entries == 1) {
    *entries = Real(own.value(recipe.parts[0]));
  } else {
    const Square<Real> product = own.product(recipe.parts[1]);
    const u32 first = 4 - recipe.num_entries / 4;
    EACH_OF_FOUR(i) {
      const Real* row = product.at[i];
      if (i >= first) reinterpret_cast<Pack<Real, 4>*>(entries)[i - first] = {{row[0], row[1], row[2], row[3]}};
    }
  }
}

// Goes back through the factors with the product so far, and with the gradient by that product.
template <typename Real>
INLINE void mixed_transfers_backward(const WithMixed<Transfers>& all) {
  const RowRecipe<Real> own(all);
  const Recipe& recipe = own.recipe;
  const RowTables& rows = own.args.rows;
  if (own.row >= rows.count || recipe.sensitivity == NONE) return;
  const Real* partials = partials_of<Real>(rows, own.row, recipe.sensitivity);
  if (recipe.num_entries == 1) {
    return own.put_derivative(recipe.parts[0], total(partials, rows.num_partials, rows.num_sensitivities));
  }
  Square<Real> gradient = {}, product;
  const u32 first = 4 - recipe.num_entries / 4;
#pragma unroll 2
  for (u32 partial = 0; partial < rows.num_partials; partial++, partials += rows.num_sensitivities) {
    EACH_OF_FOUR(i) {
      if (i >= first) EACH_OF_FOUR(j) gradient.at[i][j] += partials[4 * (i - first) + j];
    }
  }
  bool is_known = false;
#pragma unroll 1
  for (u32 at = recipe.parts[1]; at-- > recipe.parts[0];) {
    const TransferFactor factor = own.tables.factors[at];
    const bool is_turn = factor.kind <= FactorKind::Z, has_sources = factor.kind == FactorKind::Identity;
    // Only a turn can surely be undone, so past any other factor the product is made again.
    if (has_sources || (is_turn && !is_known)) product = own.product(at + is_turn);
    is_known = is_turn || has_sources;
    if (is_turn) {
      const Real cosine = Real(own.value(factor.first)), sine = Real(own.value(factor.first + 1));
      Real slope = 0;
      with_plane(factor.kind, [&](u32 from, u32 to) {
        EACH_OF_FOUR(j) slope += gradient.at[to][j] * product.at[from][j] - gradient.at[from][j] * product.at[to][j];
        gradient.turn(from, to, cosine, -sine), product.turn(from, to, cosine, -sine);
      });
      own.put_derivative(factor.first, factor.scale * slope);
      continue;
    }
    if (has_sources) {
      EACH_OF_FOUR(i) EACH_OF_FOUR(k) {
        Real slope = 0;
        EACH_OF_FOUR(j) slope = fma(gradient.at[i][j], product.at[k][j], slope);
        own.put_derivative(factor.first + 4 * i + k, slope);
      }
    }
    gradient = own.matrix(factor).template times<true>(gradient);
  }
}
