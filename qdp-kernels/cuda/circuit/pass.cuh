// One pass of a circuit over memory: a block reads a tile, runs the pass's stages on it, and writes it.
#pragma once
#include "../warming.cuh"
#include "shears.cuh"
#include "stage.cuh"

template <typename Are, typename Real>
INLINE void warm(const Tile<Real>& tile, bool is_reversed) {
  const CircuitPass& args = tile.args;
  const u32 threads = 1 << args.tile_bits - WINDOW_BITS;
  Warming warming;
  // Many short rows would push each other's entries out of the cache.
  if (threads >= 8) warming.add<4>(tile.table, args.reads[0], tile.thread, threads, is_reversed);
  warming.add<2>(tile.tables.stages, args.stages, threadIdx.x, blockDim.x, is_reversed);
  if constexpr (!Are::UNCONTROLLED) {
    warming.add<1>(tile.tables.ops, args.reads[1], threadIdx.x, blockDim.x, is_reversed);
    warming.add<2>(tile.tables.parities, args.reads[2], threadIdx.x, blockDim.x, is_reversed);
  }
  warming.finish(args.tile_bits);
}

// The stages that a tile has work in. Only the last of a pass may measure.
template <typename Real>
struct StageRange {
  const Stage *first, *end_of_gates;
  bool measures;

  INLINE StageRange(const Tile<Real>& tile) : first(tile.tables.stages + tile.args.stages[0]) {
    const u32 count = tile.is_empty() ? 0 : tile.args.stages[1] - tile.args.stages[0];
    measures = count && first[count - 1].measures, end_of_gates = first + count - measures;
  }

  template <typename Are>
  INLINE void run(const Tile<Real>& tile) const {
#pragma unroll 1
    for (const Stage* stage = first; stage < end_of_gates; stage++) {
      if (!tile.is_idle(*stage)) {
        if (Are::SHEARS && stage->shears) run_shears<false>(tile, *stage);
        else run_gates<Are>(tile, *stage);
      }
      tile.meet();
    }
  }
};

template <typename Real, typename Are>
INLINE void circuit_pass(const WithTables<CircuitPass>& all) {
  const Tile<Real> tile(all, false);
  if (tile.is_empty()) {
    tile.clear_sums();
    if (!tile.is_copied()) return;
  }
  warm<Are>(tile, false);
  const StageRange<Real> stages(tile);
  tile.template read<false>(all.args.states[0], all.args.read_basis);
  tile.meet();
  stages.template run<Are>(tile);
  const Tile<Real> same(all, false);
  same.template write<false>(all.args.states[1], all.args.basis);
  if (stages.measures && all.args.sums) measure(same, *stages.end_of_gates);
}

// The adjoint method: the state and its gradient go back through the stages side by side.
template <typename Real, typename Are>
INLINE void circuit_pass_backward(const WithTables<CircuitPass>& all) {
  const Tile<Real> tile(all, true);
  const CircuitPass& args = all.args;
  // Empty tiles and idle warps hold only zeros, so their sensitivities are zero whatever the gradient is. They skip the
  // work, and so clear their sums here. Only the first pass has idle warps.
  if (tile.is_empty() || (args.stages[0] == 0 && tile.thread >= 32)) tile.clear_sums();
  if (tile.is_empty() && !tile.is_copied()) return;
  warm<Are>(tile, !args.runs_forward);
  const StageRange<Real> stages(tile);
  tile.template read<false>(args.states[0], args.read_basis);
  tile.template read<true>(args.adjoints[0], args.basis);
  tile.meet();
  if (args.runs_forward) stages.template run<Are>(tile);
  if (stages.measures) {
    measure_backward(tile, *stages.end_of_gates);
    tile.meet();
  }
#pragma unroll 1
  for (const Stage* stage = stages.end_of_gates; stage-- > stages.first;) {
    if (!tile.is_idle(*stage)) {
      if (Are::SHEARS && stage->shears) run_shears<true>(tile, *stage);
      else undo_gates<Are>(tile, *stage);
    }
    tile.meet();
  }
  tile.template write<false>(args.states[1], args.basis);
  tile.template write<true>(args.adjoints[1], args.adjoint_basis);
}
