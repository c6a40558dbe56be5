// The kernels that join a program to its parts, by the names that qdp-core/src/cuda looks them up with.
#include "circuit/random.cuh"
#include "heads.cuh"
#include "joints.cuh"
#include "kernel.cuh"

// No read-out of the row itself draws with this counter.
INLINE u64 key_of_copy(const Draws& draws, u64 row, u32 copy) {
  return hash(hash(key_of_row(draws, row), ~1ull), draws.shots + copy);
}

INLINE i64* found(const Gather& args, const Feed& feed) {
  return static_cast<i64*>(args.found) + feed.index * args.capacity;
}

INLINE double fed(const Gather& args, const Feed& feed, u64 row, u64 copy) {
  const u64 key = key_of_copy(args.draws, row, u32(copy - row * args.copies));
  switch (feed.kind) {
    case FeedKind::Value: return value_of(feed.source, args, row);
    case FeedKind::Uniform: return (double(hash(key, feed.index) >> 12) + 0.5) * 0x1p-52;
    case FeedKind::NonzeroBit: return (1 + __umul64hi(hash(key, feed.index), (1ull << feed.size) - 1)) >> feed.item & 1;
    case FeedKind::OutcomeBit: return found(args, feed)[copy] >> feed.item & 1;
    case FeedKind::Found: return read_either(found(args, feed), copy * feed.size + feed.item, args.parts_are_single);
    default: return args.is_backward_pass;
  }
}

// A thread for each input of each copy.
INLINE void gather(const WithFeeds<Gather>& all) {
  const Gather& args = all.args;
  const u64 copy = thread_number() / args.width, row = copy / args.copies;
  if (row >= args.draws.count) return;
  const double value = fed(args, all.tables.feeds[args.first_feed + (thread_number() - copy * args.width)], row, copy);
  if (args.inputs) static_cast<double*>(args.inputs)[thread_number()] = value * head_of(args.heads, row, 0);
  else if (!isfinite(value)) refuse_row(args.heads, all.status, row);
}

// A thread for each input of each row.
INLINE void gather_backward(const WithFeeds<Gather>& all) {
  const Gather& args = all.args;
  const u64 row = thread_number() / args.width, column = thread_number() - row * args.width;
  if (row >= args.draws.count) return;
  const Feed& feed = all.tables.feeds[args.first_feed + column];
  const auto gradient = [&](u64 copy) {
    return read_either(args.inputs, copy * args.width + column, args.parts_are_single);
  };
  const u64 first = row * args.copies, end = first + args.copies;
  for (u64 copy = first; feed.kind == FeedKind::Found && copy < end; copy++) {
    write_either(found(args, feed), copy * feed.size + feed.item, args.parts_are_single, gradient(copy));
  }
  double* target = derivative_of(feed.source, args, row);
  if (!target) return;
  double sum = args.adds ? *target : 0;
#pragma unroll 8
  for (u64 copy = first; copy < end; copy++) sum += gradient(copy);
  *target = sum;
}

// A thread for each copy.
INLINE void reseed(const WithFeeds<Reseed>& all) {
  const Reseed& args = all.args;
  const u64 copy = thread_number(), row = copy / args.copies;
  if (row >= args.draws.count) return;
  args.seeds[2 * copy] = hash(key_of_copy(args.draws, row, u32(copy - row * args.copies)), ~0ull);
  args.seeds[2 * copy + 1] = args.number;
}

INLINE double factor_of(const Copies& args, u64 copy, u32 result) {
  return args.factors ? args.factors[copy * args.num_factors + result * args.factor_step] : 1;
}

INLINE u32 bits_of(const Copies& args, u64 copy) {
  return args.bits ? u32(args.factors[(copy + 1) * args.num_factors - 1]) : 0;
}

// A thread for each output of each row.
INLINE void mean(const WithFeeds<Mean>& all) {
  const Mean& args = all.args;
  const Copies& of = args.copies;
  const u64 row = thread_number() / args.num_outputs;
  if (row >= of.count) return;
  const u32 output = u32(thread_number() - row * args.num_outputs);
  u32 result = output + (output & -of.gap);
  for (u32 bits = of.bits; bits;) {
    const u32 highest = 31 - __clz(bits);
    result = result >> 1 >> highest << highest | (result & low_mask(highest)), bits ^= 1u << highest;
  }
  double sum = args.adds ? args.sums[thread_number()] : 0;
#pragma unroll 4
  for (u64 copy = row * of.copies; copy < (row + 1) * of.copies; copy++) {
    const double term = read_either(of.results, copy * of.num_results + result, of.parts_are_single);
    sum += term * factor_of(of, copy, result) * (bits_of(of, copy) == (output & of.bits));
  }
  args.sums[thread_number()] = sum;
  write_either(args.outputs, row * args.stride + output, of.heads.is_single, sum * args.scale * head_of(of.heads, row, 0));
}

// A thread for each result of each copy. No result leaves out a bit.
INLINE void mean_backward(const WithFeeds<Mean>& all) {
  const Mean& args = all.args;
  const Copies& of = args.copies;
  const u64 copy = thread_number() / of.num_results, row = copy / of.copies;
  if (row >= of.count) return;
  const u32 result = u32(thread_number() - copy * of.num_results), is_single = of.parts_are_single;
  const auto gradient = [&](u32 at) {
    const u32 output = at - (at & -of.gap) / 2;
    if ((at & of.gap) || output >= args.num_outputs) return 0.0;
    return args.scale * read_either(args.outputs, row * args.stride + output, of.heads.is_single);
  };
  write_either(args.of_results, thread_number(), is_single, gradient(result) * factor_of(of, copy, result));
  if (!args.of_factors || result >= of.num_factors) return;
  double sum = 0;
  for (u32 at = result; at < (of.factor_step ? result + 1 : of.num_results); at++) {
    sum += gradient(at) * read_either(of.results, copy * of.num_results + at, is_single);
  }
  write_either(args.of_factors, copy * of.num_factors + result, is_single, sum);
}

// A thread for each result of each copy.
INLINE void deal(const WithFeeds<Deal>& all) {
  const Deal& args = all.args;
  const Copies& of = args.copies;
  const u64 copy = thread_number() / of.num_results, row = copy / of.copies;
  const u64 shot = (thread_number() - copy * of.num_results) * args.all_copies + args.first_copy + (copy - row * of.copies);
  if (row >= of.count || shot >= args.shots) return;
  u32 drawn = args.has_outcomes ? u32(static_cast<const i64*>(of.results)[thread_number()]) : 0;
  const u64 key = hash(hash(key_of_row(args.draws, row), ~2ull), shot);
  const double* factors = of.factors + copy * of.num_factors + 1;
  i64* words = args.outcomes + (row * args.shots + shot) * words_for(args.num_bits);
  for (u32 first = 0; first < args.num_bits; first += OUTCOME_WORD_BITS) {
    i64 word = 0;
    for (u32 place = first; place < min(args.num_bits, first + OUTCOME_WORD_BITS); place++) {
      const u32 source = all.tables.places[place];
      u32 bit = drawn & 1;
      if (source == MEASURED_BIT) bit = *factors++ > 0.5;
      else drawn >>= 1;
      if (source == MISREAD_BIT) bit ^= uniform(key, place) < factors[bit], factors += 2;
      word |= i64(bit) << (place - first);
    }
    *words++ = word;
  }
}

KERNEL(parts_gather, WithFeeds<Gather>, 256, 1, gather)
KERNEL(parts_gather_backward, WithFeeds<Gather>, 256, 1, gather_backward)
KERNEL(parts_reseed, WithFeeds<Reseed>, 256, 1, reseed)
KERNEL(parts_mean, WithFeeds<Mean>, 256, 1, mean)
KERNEL(parts_mean_backward, WithFeeds<Mean>, 256, 1, mean_backward)
KERNEL(parts_deal, WithFeeds<Deal>, 256, 1, deal)
KERNEL(parts_multiply, WithFeeds<Multiply>, 256, 1, multiply)
KERNEL(parts_kronecker, WithFeeds<Kronecker>, 256, 1, kronecker)
KERNEL(parts_kronecker_backward, WithFeeds<Kronecker>, 256, 1, kronecker_backward)
KERNEL(parts_interleave, WithFeeds<Interleave>, 256, 1, interleave)
