// The layers family. One launch is one pass: each block makes or reads a tile, applies diagonals and
// Hadamard transforms in turn, and writes it. qdp-core/src/cuda/passes.rs plans the passes.
#pragma once
#include "phases.cuh"

// Runs the pass's steps from `first` on. The fields are those for the tile's own fixed bits unless `stale`.
template <typename Tile, typename Phases>
INLINE void run_steps(Tile& tile, const Phases& phases, const Pass& pass, u32 first, bool stale) {
#pragma unroll 1
  for (u32 step = first; step < pass.steps; step++) {
    if ((step & 1) == pass.starts_with_diagonal) {
      tile.transform(pass.transformed, step + 1 < pass.steps);
      continue;
    }
    // After a fold the transform has passed a barrier, so nobody still reads the old fields.
    if (stale && step > 0) phases.fix(phases.place.fixed), stale = false;
    tile.move_to(Tile::LOW);
    phases.template apply<false>(tile);
  }
}

INLINE bool has_diagonal(const Pass& pass) { return pass.steps + pass.starts_with_diagonal > 1; }

template <typename Tile, Sines SINES>
INLINE void layers(const LayersArgs& args) {
  const Pass& pass = args.pass;
  // A later pass runs backwards, so that it starts on what the one before left in the cache.
  const Placement<Tile::R, Tile::L> place(args, args.source ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  Phases<Tile, SINES, false> phases(args, place);
  Tile tile;
  if (has_diagonal(pass)) {
    phases.read_terms();
    phases.tabulate_fold();
    phases.fix(place.fixed & ~low_mask(pass.folded_bits));
  }
  const bool sets = !args.source && !pass.folded_bits;
  if (args.source) tile.read(place, args.source);
  else if (sets) phases.template apply<true>(tile);
  else phases.fold(tile);
  run_steps(tile, phases, pass, sets, pass.folded_bits);
  tile.write(place, args.batch.states);
}
