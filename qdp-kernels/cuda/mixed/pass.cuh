// One pass over the memory of mixed states: a block reads a tile, runs the pass's stages on it, and writes it.
#pragma once
#include "stage.cuh"

template <bool PLAIN, typename Real>
INLINE void run_stages(const MixedTile<Real>& tile) {
#pragma unroll 1
  for (u32 stage = tile.args.stages[0]; stage < tile.args.stages[1]; stage++) {
    tile.for_each_window([&](u32 window) { run_stage<PLAIN>(MixedWindow<Real>(tile, tile.tables.stages[stage], window)); });
    tile.meet();
  }
}

template <typename Real, bool PLAIN>
INLINE void mixed_pass(const WithMixed<MixedPass>& all) {
  const MixedTile<Real> tile(all);
  const MixedPass& args = all.args;
  tile.template read<false>(args.states[0]);
  tile.meet();
  run_stages<PLAIN>(tile);
  tile.template write<false>(args.states[1]);
  if (tile.is_spare) return;
  tile.for_each_word([&](u32 word, u32 byte) {
    write_either(args.word_values, tile.row * args.num_words + word, args.rows.heads.is_single,
                 tile.template at<false>(byte));
  });
}

// The state goes back through each op's inverse, or is taken from its slot, and the gradient through its transpose.
template <typename Real, bool PLAIN>
INLINE void mixed_pass_backward(const WithMixed<MixedPass>& all) {
  const MixedTile<Real> tile(all);
  const MixedPass& args = all.args;
  tile.template read<false>(args.states[0]);
  tile.template read<true>(args.adjoints[0]);
  tile.meet();
  if (args.runs_forward) run_stages<PLAIN>(tile);
  tile.for_each_word([&](u32 word, u32 byte) {
    tile.template at<true>(byte) += Real(head_of(args.rows.heads, tile.row, 1 + word));
  });
  tile.meet();
#pragma unroll 1
  for (u32 stage = args.stages[1]; stage-- > args.stages[0];) {
    tile.for_each_window([&](u32 window) { undo_stage<PLAIN>(MixedWindow<Real>(tile, tile.tables.stages[stage], window)); });
    tile.meet();
  }
  tile.template write<false>(args.states[1]);
  tile.template write<true>(args.adjoints[1]);
}
