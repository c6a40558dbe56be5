// The layers family. One launch is one pass: each block makes or reads a tile, applies diagonals and
// Hadamard transforms in turn, and writes it. qdp-core/src/cuda/passes.rs plans the passes.
#pragma once
#include "phases.cuh"

// What a pass starts from: all ones, their transform over the folded bits, or stored states.
enum class Start { Ones, Fold, Stored };

// The steps of one pass. Each window is known at compile time, and branches mostly join while the
// tile is parked: otherwise the compiler spends a tenth of the kernel on moving registers.
template <typename Tile, typename Phases>
struct Steps {
  static constexpr u32 LOW = Tile::LOW, MIDDLE = Tile::MIDDLE, HIGH = Tile::HIGH;
  Tile& tile;
  const Phases& phases;
  u32 left;

  // The upper windows overlap, so the first one visited takes the bits that they share.
  INLINE u32 bits(u32 from, u32 to) const { return phases.args.pass.transformed & low_mask(to) & ~low_mask(from); }

  template <u32 WINDOW>
  INLINE bool write() {
    tile.template write<WINDOW>(phases.place, phases.args.batch.states);
    return false;
  }

  // From a tile that was just read, runs up to the first diagonal, inclusive. Like `run_rest`, it
  // returns true with the tile in the lowest window, or false if it has written it.
  INLINE bool run_after_read() {
    const bool transforms = left > 0 && !phases.args.pass.starts_with_diagonal;
    if (transforms) {
      left--;
      tile.template transform<HIGH>(bits(HIGH, Tile::L));
      if (left == 0 && !bits(0, HIGH)) return write<HIGH>();
    }
    tile.template park<HIGH>();
    if (transforms && bits(MIDDLE, HIGH)) {
      tile.template take<MIDDLE>();
      tile.template transform<MIDDLE>(bits(MIDDLE, HIGH));
      if (left == 0 && !bits(0, MIDDLE)) return write<MIDDLE>();
      tile.template park<MIDDLE>();
    }
    tile.template take<LOW>();
    tile.template transform<LOW>(transforms ? bits(0, MIDDLE) : 0);
    if (left > 0) left--, phases.template apply<false>(tile);
    return true;
  }

  // Runs the transforms and diagonals that are left. After a fold the fields are `stale`.
  INLINE bool run_rest(bool stale) {
    const u32 high_bits = bits(2 * MIDDLE, Tile::L);
#pragma unroll 1
    for (; left > 0; left -= 2) {
      tile.template transform<LOW>(bits(0, MIDDLE));
      tile.template park<LOW>();
      tile.template take<MIDDLE>();
      tile.template transform<MIDDLE>(bits(MIDDLE, 2 * MIDDLE));
      if (left == 1 && !high_bits) return write<MIDDLE>();
      tile.template park<MIDDLE>();
      if (high_bits) {
        tile.template take<HIGH>();
        tile.template transform<HIGH>(high_bits);
        if (left == 1) return write<HIGH>();
        tile.template park<HIGH>();
      }
      if (stale) phases.fix(phases.place.fixed), stale = false;
      tile.template take<LOW>();
      phases.template apply<false>(tile);
    }
    return true;
  }

  INLINE void write_from_low() {
    tile.template park<LOW>();
    tile.template take<MIDDLE>();
    write<MIDDLE>();
  }
};

INLINE bool has_diagonal(const Pass& pass) { return pass.steps + pass.starts_with_diagonal > 1; }

template <typename Tile, Sines SINES, Start START>
INLINE void layers(const LayersArgs& args) {
  // A later pass runs backwards, so that it starts on what the one before left in the cache.
  const Placement<Tile::R, Tile::L> place(args, START == Start::Stored ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  Phases<Tile, SINES, false> phases(args, place);
  if (START != Start::Stored || has_diagonal(args.pass)) {
    phases.read_terms();
    if constexpr (START == Start::Fold) phases.tabulate_fold();
    phases.fix(place.fixed & ~low_mask(args.pass.folded_bits));
  }
  Tile tile;
  Steps<Tile, decltype(phases)> steps{tile, phases, args.pass.steps};
  if constexpr (START == Start::Stored) {
    tile.read(place, args.source);
    if (!steps.run_after_read()) return;
  } else {
    if constexpr (START == Start::Fold) phases.fold(tile);
    phases.template apply<START == Start::Ones>(tile);
    steps.left--;
  }
  if (steps.run_rest(START == Start::Fold)) steps.write_from_low();
}
