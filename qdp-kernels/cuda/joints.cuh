// The kernels that multiply light cones' results together.
#pragma once
#include "heads.cuh"

INLINE void* block_of(const Multiply& args, const Spot& spot) {
  return static_cast<u64*>(args.arrays[u32(spot.array)]) + spot.start * args.capacity;
}

INLINE u64 index_of(const Multiply& args, const Spot& spot, u64 row) {
  return row * (spot.array == SpotArray::Outputs ? args.output_stride : spot.stride) + spot.item;
}

INLINE bool is_single(const Multiply& args, const Spot& spot) {
  return spot.array == SpotArray::Outputs ? args.heads.is_single : args.cones_are_single;
}

// A thread for each sum of each row.
INLINE void multiply(const WithFeeds<Multiply>& all) {
  const Multiply& args = all.args;
  const u64 row = thread_number() / args.num_sums;
  if (row >= args.count) return;
  const SumOfProducts sum = all.tables.sums[args.first_sum + (thread_number() - row * args.num_sums)];
  const auto read = [&](const Spot& spot) {
    if (spot.array == SpotArray::One) return 1.0;
    return read_either(block_of(args, spot), index_of(args, spot, row), is_single(args, spot));
  };
  double total = 0;
  for (u32 index = sum.terms[0]; index < sum.terms[1]; index++) {
    const ProductTerm term = all.tables.terms[index];
    total += term.coefficient * read(term.left) * read(term.right);
  }
  total *= head_of(args.heads, row, 0);
  write_either(block_of(args, sum.target), index_of(args, sum.target, row), is_single(args, sum.target), total);
}

// The bits of an index that a mask has, side by side.
INLINE u32 squeezed(u32 index, u32 mask) {
  u32 result = 0;
  for (u32 bit = 1; mask; mask &= mask - 1, bit <<= 1) result |= index & mask & -mask ? bit : 0;
  return result;
}

INLINE u32 spread(u32 bits, u32 mask) {
  u32 result = 0;
  for (; bits; mask &= mask - 1, bits >>= 1) result |= bits & 1 ? mask & -mask : 0;
  return result;
}

INLINE double2 entry_of(const Kronecker& args, u32 array, u64 row, u32 index) {
  if (!args.arrays[array]) return {1, 0};
  const u64 at = row * args.strides[array] + (u64(index) << args.is_complex);
  const auto part = [&](u64 at) { return read_either(args.arrays[array], at, args.heads.is_single); };
  return {part(at), args.is_complex ? part(at + 1) : 0};
}

INLINE void put_entry(const Kronecker& args, u32 array, u64 row, u32 index, double2 value) {
  const u64 at = row * args.strides[array] + (u64(index) << args.is_complex);
  const double2 old = args.adds ? entry_of(args, array, row, index) : double2{0, 0};
  const double validity = head_of(args.heads, row, 0);
  write_either(args.arrays[array], at, args.heads.is_single, old.x + value.x * validity);
  if (args.is_complex) write_either(args.arrays[array], at + 1, args.heads.is_single, old.y + value.y * validity);
}

// A thread for each entry of each row's product.
INLINE void kronecker(const WithFeeds<Kronecker>& all) {
  const Kronecker& args = all.args;
  const u32 both = args.masks[0] | args.masks[1], index = u32(thread_number()) & both;
  const u64 row = thread_number() >> __popc(both);
  if (row >= args.count) return;
  const double2 a = entry_of(args, 0, row, squeezed(index, args.masks[0]));
  const double2 b = entry_of(args, 1, row, squeezed(index, args.masks[1]));
  put_entry(args, 2, row, index, {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x});
}

// Up to a block for each entry of each row's first factor.
INLINE void kronecker_backward(const WithFeeds<Kronecker>& all) {
  const Kronecker& args = all.args;
  const u32 mask = args.masks[1], own_bits = __popc(args.masks[0]), other_bits = __popc(mask);
  const u32 lane_bits = min(other_bits, JOINT_BLOCK_BITS), lane = threadIdx.x & low_mask(lane_bits);
  const u32 own = u32(thread_number() >> lane_bits) & low_mask(own_bits);
  const u64 row = thread_number() >> lane_bits >> own_bits;
  const u32 first = spread(own, args.masks[0]), step = spread(1 << lane_bits, mask);
  const u32 end = row < args.count ? 1u << other_bits : 0;
  double2 sum = {0, 0};
#pragma unroll 4
  for (u32 other = lane, offset = spread(lane, mask); other < end; other += 1 << lane_bits) {
    const double2 g = entry_of(args, 2, row, first | offset), b = entry_of(args, 1, row, other);
    sum.x += g.x * b.x + g.y * b.y, sum.y += g.y * b.x - g.x * b.y;
    // The ones outside the mask carry the sum past their places.
    offset = ((offset | ~mask) + step) & mask;
  }
  sum.x = group_sum(sum.x, lane_bits);
  __syncthreads();
  sum.y = group_sum(sum.y, lane_bits);
  if (end && lane == 0) put_entry(args, 0, row, own, sum);
}

INLINE u32 words_for(u32 num_bits) { return (num_bits + OUTCOME_WORD_BITS - 1) / OUTCOME_WORD_BITS; }

// A thread for each shot of each row.
INLINE void interleave(const WithFeeds<Interleave>& all) {
  const Interleave& args = all.args;
  const u64 row = thread_number() / args.shots, shot = thread_number() - row * args.shots;
  if (row >= args.count) return;
  i64* outcome = args.outcomes + thread_number() * args.num_words;
  for (u32 word = 0; args.first_place == 0 && word < args.num_words; word++) outcome[word] = 0;
  for (u32 cone = 0; cone < args.num_cones; cone++) {
    const u32* places = all.tables.places + args.first_place + cone * args.num_bits;
    const i64* sample = args.samples + ((row * args.num_cones + cone) * args.shots + shot) * words_for(args.num_bits);
    for (u32 first = 0; first < args.num_bits; first += OUTCOME_WORD_BITS) {
      for (u64 bits = *sample++; bits; bits &= bits - 1) {
        const u32 place = places[first + __ffsll(bits) - 1];
        outcome[place / OUTCOME_WORD_BITS] |= 1ll << place % OUTCOME_WORD_BITS;
      }
    }
  }
}
