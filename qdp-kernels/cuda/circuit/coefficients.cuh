// From features and weights to each row's coefficients, and from sensitivities back to gradients. Values are in
// float64, and matrices in the precision that a kernel works in.
// A block takes a few rows through the layers of nodes, and its threads share each layer.
#pragma once
#include "../heads.cuh"
#include "angles.cuh"
#include "phasors.cuh"

constexpr u32 COEFFICIENT_THREADS = 256;

template <typename Work>
struct alignas(16) Matrix {
  Complex<Work> a, b, c, d;

  INLINE Matrix operator*(const Matrix& right) const {
    return {multiply_add(a, right.a, b * right.c), multiply_add(a, right.b, b * right.d),
            multiply_add(c, right.a, d * right.c), multiply_add(c, right.b, d * right.d)};
  }

  INLINE Matrix adjoint() const { return {conjugate(a), conjugate(c), conjugate(b), conjugate(d)}; }

  template <typename Real>
  INLINE Matrix<Real> rounded() const {
    return {::rounded<Real>(a), ::rounded<Real>(b), ::rounded<Real>(c), ::rounded<Real>(d)};
  }
};

// One block's rows of one level.
struct Level {
  const CoefficientsOnGpu& call;
  const Coefficients& args;
  const LevelTables& tables;
  const double* matrices;
  const u32 num_shared_entries;
  u64 first_row;
  u32 rows;

  INLINE Level(const WithTables<CoefficientsOnGpu>& all)
      : call(all.args),
        args(call.args),
        tables(all.tables.levels[args.level]),
        matrices(args.matrices ? args.matrices : all.tables.constants),
        num_shared_entries(all.tables.levels[0].num_entries),
        first_row(u64(blockIdx.x) * call.rows_per_block),
        rows(u32(min(args.count - first_row, u64(call.rows_per_block)))) {}

  // Calls visit(row, item) for each of the items from `first` to `end`, and waits for the block.
  template <typename Visit>
  INLINE void for_each(u32 first, u32 end, Visit visit) const {
    const u32 count = end - first;
#pragma unroll 1
    for (u32 at = threadIdx.x; at < rows * count; at += COEFFICIENT_THREADS) {
      visit(first_row + at / count, first + at % count);
    }
    __syncthreads();
  }

  INLINE u32 layer_start(u32 layer) const { return layer ? tables.layers[layer - 1] : 0; }

  INLINE double* values(u64 row) const { return args.values + row * tables.num_nodes; }

  // Only the row level works in float32, so it finds the shared level's matrices rounded.
  template <typename Work>
  INLINE Matrix<Work> matrix(const Factor& factor, u64 row) const {
    if (factor.kind == FactorKind::Matrix) {
      const auto* entries = reinterpret_cast<const Work*>(matrices + (sizeof(Work) == 4 ? num_shared_entries : 0));
      return *reinterpret_cast<const Matrix<Work>*>(entries + factor.source);
    }
    const auto [c, s] = phasor_of_angle<Work>(factor.scale * values(row)[factor.source]);
    switch (factor.kind) {
      case FactorKind::X: return {{c, 0}, {0, -s}, {0, -s}, {c, 0}};
      case FactorKind::Y: return {{c, 0}, {-s, 0}, {s, 0}, {c, 0}};
      case FactorKind::Z: return {{c, -s}, {}, {}, {c, s}};
      case FactorKind::Identity: return {{c, -s}, {}, {}, {c, -s}};
      default: return {{1, 0}, {}, {}, {c, -s}};
    }
  }
};

template <typename Real, typename Work>
INLINE void circuit_coefficients(const WithTables<CoefficientsOnGpu>& all) {
  const Level level(all);
  const Coefficients& args = level.args;
  const auto table = [&](u64 row) { return static_cast<Real*>(args.table) + row * args.num_entries; };
  const auto require_finite = [&](u64 row, double value) {
    if (exponent_of(value) < 1024) return;
    *table(row) = Real(not_a_number());
    report_bad_row(level.call.status, row);
  };
  level.for_each(0, 1, [&](u64 row, u32) {
    *table(row) = 1;
    require_finite(row, *level.matrices);
  });

#pragma unroll 1
  for (u32 layer = 0; layer < level.tables.num_layers; layer++) {
    level.for_each(level.layer_start(layer), level.tables.layers[layer], [&](u64 row, u32 index) {
      const Node node = level.tables.nodes[index];
      double *values = level.values(row), value;
      if (node.kind == NodeKind::Constant) {
        value = __hiloint2double(node.operands[1], node.operands[0]);
      } else if (node.kind == NodeKind::Import) {
        value = args.imports[node.operands[0]];
      } else if (node.kind > NodeKind::Import) {
        value = function_value(node.kind, values[node.operands[0]], values[node.operands[1]]);
      } else {
        value = read_real(node.kind == NodeKind::Feature ? level.call.rows : level.call.weights, row, node.operands[0]);
        require_finite(row, value);
      }
      values[node.slot] = value;
    });
  }

  level.for_each(0, level.tables.num_fused, [&](u64 row, u32 index) {
    const Fused fused = level.tables.fused[index];
    Turns<Real> turns = sizeof(Real) == 4 ? (fused.turns + (1ull << 31)) >> 32 : fused.turns;
    Matrix<Work> product;
    double angle = 0;
#pragma unroll 1
    for (u32 at = fused.factors[0]; at < fused.factors[1]; at++) {
      const Factor factor = level.tables.factors[at];
      if (factor.kind != FactorKind::Matrix) require_finite(row, level.values(row)[factor.source]);
      if (fused.is_shear) {
        angle += factor.scale * level.values(row)[factor.source];
      } else if (fused.is_term) {
        turns += to_turns<Real>(factor.scale * level.values(row)[factor.source]);
      } else {
        const auto next = level.matrix<Work>(factor, row);
        product = at == fused.factors[0] ? next : next * product;
      }
    }
    if (fused.is_term) {
      if (fused.is_shear) table(row)[fused.entry] = Real(angle);
      else *reinterpret_cast<Turns<Real>*>(table(row) + fused.entry) = turns;
      return;
    }
    *reinterpret_cast<Matrix<Real>*>(table(row) + fused.entry) = product.template rounded<Real>();
    if (sizeof(Real) == 8 && args.level == 0) {
      float* singles = reinterpret_cast<float*>(table(1));
      *reinterpret_cast<Matrix<float>*>(singles + fused.entry) = product.template rounded<float>();
    }
  });
}

// A gate's sensitivities form a Hermitian matrix H. If its last factor is a rotation with the generator G, the
// derivative by that angle is scale * tr(G H). Going back past a factor M turns H into M† H M.
template <typename Real>
INLINE void circuit_coefficients_backward(const WithTables<CoefficientsOnGpu>& all) {
  const Level level(all);
  const Coefficients& args = level.args;
  const auto uses = [&](u64 row) { return args.uses + row * level.tables.num_uses; };
  const auto exports = [&](u64 row) { return args.exports + row * args.num_exports; };

  level.for_each(0, level.tables.num_fused, [&](u64 row, u32 index) {
    const Fused fused = level.tables.fused[index];
    if (fused.sensitivity == NONE) return;
    const Real* partials = static_cast<const Real*>(args.sensitivities) +
                           row * args.num_partials * args.num_sensitivities + fused.sensitivity;
    Real sensitivities[4] = {};
#pragma unroll 1
    for (u32 partial = 0; partial < args.num_partials; partial++, partials += args.num_sensitivities) {
#pragma unroll
      for (u32 i = 0; i < 4; i++) sensitivities[i] += i == 0 || !fused.is_term ? partials[i] : 0;
    }
    const Complex<Real> below{sensitivities[2] / 2, sensitivities[3] / 2};
    Matrix<Real> h{{sensitivities[0], 0}, conjugate(below), below, {sensitivities[1], 0}};
#pragma unroll 1
    for (u32 at = fused.factors[1]; at-- > fused.factors[0];) {
      const Factor factor = level.tables.factors[at];
      const Real zero = h.a.re, one = h.d.re, x = 2 * h.c.re, y = 2 * h.c.im;
      if (factor.derivative != NONE && factor.kind == FactorKind::Matrix) {
        double* target = exports(row) + factor.derivative;
        target[0] = zero, target[1] = one, target[2] = x, target[3] = y;
      } else if (factor.derivative != NONE) {
        const Real trace = factor.kind == FactorKind::X   ? x
                           : factor.kind == FactorKind::Y ? y
                           : factor.kind == FactorKind::Z ? zero - one
                           : factor.kind == FactorKind::One ? one : zero + one;
        uses(row)[factor.derivative] = factor.scale * trace;
      }
      if (fused.is_term || at == fused.factors[0]) continue;
      const auto matrix = level.matrix<Real>(factor, row);
      h = matrix.adjoint() * h * matrix;
    }
  });

#pragma unroll 1
  for (u32 layer = level.tables.num_layers; layer-- > 0;) {
    level.for_each(level.layer_start(layer), level.tables.layers[layer], [&](u64 row, u32 index) {
      const Node node = level.tables.nodes[index];
      double sum = 0;
      for (u32 use = node.uses[0]; use < node.uses[1]; use++) sum += uses(row)[use];
      if (node.kind == NodeKind::Feature) {
        Real& gradient = static_cast<Real*>(args.of_rows)[row * level.call.rows.width + node.operands[0]];
        gradient = Real(args.adds_to_rows ? gradient + sum : sum);
      } else if (node.kind == NodeKind::Weight && args.of_weights) {
        const u64 at = row * level.call.weights.width + node.operands[0];
        if (args.adds_to_weights) sum += read_either(args.of_weights, at, args.single_weights);
        write_either(args.of_weights, at, args.single_weights, sum);
      } else if (node.kind == NodeKind::Import && node.operands[1] != NONE) {
        exports(row)[node.operands[1]] = sum;
      } else if (node.kind > NodeKind::Import) {
        const double* values = level.values(row);
        const double2 by =
            function_gradients(node.kind, values[node.operands[0]], values[node.operands[1]], values[node.slot], sum);
        if (node.operand_uses[0] != NONE) uses(row)[node.operand_uses[0]] = by.x;
        if (node.operand_uses[1] != NONE) uses(row)[node.operand_uses[1]] = by.y;
      }
    });
  }
}

constexpr u32 EXPORT_THREADS = 1024, EXPORTS_PER_BLOCK = 4;

// A block sums a few neighbouring exports over a run of rows, always in the same order.
INLINE void circuit_export_sums(const WithTables<Export>& all) {
  const Export& args = all.args;
  const u32 blocks_per_run = (args.num_exports - 1) / EXPORTS_PER_BLOCK + 1;
  const u32 index = blockIdx.x % blocks_per_run * EXPORTS_PER_BLOCK + threadIdx.x % EXPORTS_PER_BLOCK;
  const u64 first = u64(blockIdx.x / blocks_per_run) * args.run, end = min(first + args.run, args.count);
  double sum = 0;
  if (index < args.num_exports) {
#pragma unroll 8
    for (u64 row = first + threadIdx.x / EXPORTS_PER_BLOCK; row < end; row += EXPORT_THREADS / EXPORTS_PER_BLOCK) {
      sum += args.exports[row * args.row_step * args.num_exports + index];
    }
  }
  __shared__ double sums[EXPORT_THREADS];
  for (u32 half = EXPORT_THREADS / 2; half >= EXPORTS_PER_BLOCK; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) sum += sums[threadIdx.x + half];
  }
  if (threadIdx.x >= EXPORTS_PER_BLOCK || index >= args.num_exports) return;
  // Without `uses` this is the first of two launches, which leaves each run's sum in its first row.
  double& target =
      args.uses ? args.uses[all.tables.export_targets[index]] : args.exports[first * args.num_exports + index];
  target = args.adds ? target + sum : sum;
}
