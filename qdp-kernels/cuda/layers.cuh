// The layers family. One launch is one pass: each block makes or reads a tile, applies diagonals and
// Hadamard transforms in turn, and writes it. qdp-core/src/cuda/passes.rs plans the passes.
#pragma once
#include "fold.cuh"

INLINE bool has_diagonal(const LayersPass& pass) { return pass.steps + pass.starts_with_diagonal > 1; }

// The steps of one pass. Each window is known at compile time, and branches mostly join while the
// tile is in shared memory: otherwise the compiler spends a tenth of the kernel on moving registers.
template <typename Tile, typename Phases>
struct Steps {
  static constexpr u32 LOW = Tile::LOW, MIDDLE = Tile::MIDDLE, HIGH = Tile::HIGH;
  Tile& tile;
  const Phases& phases;
  u32 left;
  bool starts_with_diagonal = phases.args.pass.starts_with_diagonal;

  // The upper windows overlap, so the first one visited takes the bits that they share.
  INLINE u32 bits(u32 from, u32 to) const { return phases.args.pass.transformed & low_mask(to) & ~low_mask(from); }

  template <u32 WINDOW>
  INLINE bool write() {
    tile.template write<WINDOW>(phases.place, phases.args.batch.states);
    return false;
  }

  template <u32 WINDOW, bool SHORTCUT>
  INLINE bool ends_in() const { return left == 1 || (SHORTCUT && left == 2 && phases.can_apply_in(WINDOW)); }

  template <u32 WINDOW, bool SHORTCUT>
  INLINE bool finish() {
    if (!SHORTCUT || left == 1) return write<WINDOW>();
    phases.template apply<WINDOW>(tile);
    return write<WINDOW>();
  }

  // Runs the steps up to and including the first diagonal without leaving the window that the tile was read in. If that
  // is not possible, it does nothing and returns false.
  INLINE bool run_as_read() {
    if (!has_diagonal(phases.args.pass) || !phases.can_apply_in(HIGH) || (!starts_with_diagonal && bits(0, HIGH))) {
      return false;
    }
    tile.template transform<HIGH>(starts_with_diagonal ? 0 : bits(HIGH, Tile::L));
    phases.template apply<HIGH>(tile);
    left -= starts_with_diagonal ? 1 : 2, starts_with_diagonal = false;
    return true;
  }

  // Runs the steps up to and including the first diagonal, on a tile that was just read. Like `run_rest`, it returns
  // true with the tile in the lowest window, or false if it has already written the tile.
  INLINE bool run_after_read() {
    const bool transforms = left > 0 && !starts_with_diagonal;
    if (transforms) {
      left--;
      tile.template transform<HIGH>(bits(HIGH, Tile::L));
      if (left == 0 && !bits(0, HIGH)) return write<HIGH>();
    }
    tile.template to_shared<HIGH>(MIDDLE);
    if (transforms && bits(MIDDLE, HIGH)) {
      tile.template from_shared<MIDDLE>();
      tile.template transform<MIDDLE>(bits(MIDDLE, HIGH));
      if (left == 0 && !bits(0, MIDDLE)) return write<MIDDLE>();
      tile.template to_shared<MIDDLE>(LOW);
    }
    tile.template from_shared<LOW>();
    tile.template transform<LOW>(transforms ? bits(0, MIDDLE) : 0);
    if (left > 0) left--, phases.template apply<LOW>(tile);
    return true;
  }

  // Runs the transforms and diagonals that are left. With SHORTCUT a last diagonal is applied in the window where its
  // transform ends, which saves two trips through shared memory.
  template <bool SHORTCUT = false>
  INLINE bool run_rest() {
    const u32 high_bits = bits(2 * MIDDLE, Tile::L);
#pragma unroll 1
    for (; left > 0; left -= 2) {
      tile.template transform<LOW>(bits(0, MIDDLE));
      tile.template to_shared<LOW>(MIDDLE);
      tile.template from_shared<MIDDLE>();
      tile.template transform<MIDDLE>(bits(MIDDLE, 2 * MIDDLE));
      if (!high_bits && ends_in<MIDDLE, SHORTCUT>()) return finish<MIDDLE, SHORTCUT>();
      tile.template to_shared<MIDDLE>(high_bits ? HIGH : LOW);
      if (high_bits) {
        tile.template from_shared<HIGH>();
        // The next tile is stored over this one.
        if (ends_in<HIGH, SHORTCUT>() && phases.args.run_bits) __syncthreads();
        tile.template transform<HIGH>(high_bits);
        if (ends_in<HIGH, SHORTCUT>()) return finish<HIGH, SHORTCUT>();
        tile.template to_shared<HIGH>(LOW);
      }
      tile.template from_shared<LOW>();
      phases.template apply<LOW>(tile);
    }
    return true;
  }

  INLINE void write_from_low() {
    tile.template to_shared<LOW>(MIDDLE);
    tile.template from_shared<MIDDLE>();
    write<MIDDLE>();
  }
};

// A pass that starts from all ones, and so reads no states. A block makes several tiles of a long row, which share the
// row's terms.
template <typename Tile, Sines SINES, Folding FOLDING>
INLINE void layers_encode_from_ones(const Layers& args) {
  constexpr bool FOLDS = FOLDING != Folding::None;
  prefetch_rows_ahead(args.batch, Tile::L + args.run_bits);
  Placement<Tile::R, Tile::L> place(args, blockIdx.x << args.run_bits);
  Phases<Tile, SINES, false> phases(args, place);
  if (!FOLDS && args.parities && place.n <= Tile::R) phases.read_own_parities();
  else phases.read_terms();
  const Fold<Tile, SINES, FOLDING> fold{phases};
  if constexpr (FOLDS) fold.tabulate();
  phases.fix();
#pragma unroll 1
  do {
    Tile tile;
    if constexpr (FOLDS) fold.sum(tile);
    phases.template apply<Tile::LOW, !FOLDS>(tile, FOLDS ? args.pass.folded_bits : 0);
    __syncwarp();  // Other lanes may still be reading the last tile.
    Steps<Tile, decltype(phases)> steps{tile, phases, args.pass.steps - 1};
    if (steps.template run_rest<true>()) steps.write_from_low();
  } while (++place.fixed & low_mask(args.run_bits));
}

template <typename Tile, Sines SINES>
INLINE void layers_encode_from_stored(const Layers& args) {
  constexpr u32 BLOCKS_AHEAD = 64;
  // The blocks go in reverse order, so that they start on what the previous pass left in the cache.
  const u32 block = gridDim.x - 1 - blockIdx.x;
  const Placement<Tile::R, Tile::L> place(args, block);
  Phases<Tile, SINES, false> phases(args, place);
  if (has_diagonal(args.pass)) {
    phases.read_terms();
    phases.fix();
  }
  Tile tile;
  tile.read(place, args.source);
  if (block >= BLOCKS_AHEAD) tile.prefetch_low({args, block - BLOCKS_AHEAD}, args.source);
  Steps<Tile, decltype(phases)> steps{tile, phases, args.pass.steps};
  if (steps.run_after_read() && steps.run_rest()) steps.write_from_low();
}
