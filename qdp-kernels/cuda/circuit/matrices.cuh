// Dense matrices on the vectors of a buffer of states, and the gradient by their entries.
#pragma once
#include "entries.cuh"

constexpr u32 MOST_VECTORS_PER_THREAD = 4, MATRIX_GRADIENT_THREADS = 256;

// The index in the buffer of a vector's first value, but for `source` or `target`. Vectors count on from row to row,
// and the index of two vectors' xor is the xor of their indices.
INLINE u64 start_of(const Vectors& vectors, u64 vector) {
  const u32 within = combined(vectors.steps + vectors.matrix_bits, u32(vector) & low_mask(vectors.vector_bits));
  return vector >> vectors.vector_bits << vectors.num_bits | within;
}

template <typename Real>
struct Multiplication {
  const MatrixProduct& args;
  const Vectors& vectors;
  Complex<Real>* states;
  const Complex<Real>* entries;
  u64 num_vectors;

  INLINE Multiplication(const MatrixProduct& args, u64 vector)
      : args(args),
        vectors(args.vectors),
        states(static_cast<Complex<Real>*>(args.states)),
        entries(static_cast<const Complex<Real>*>(args.entries) + (vector >> vectors.vector_bits) * args.stride),
        num_vectors(vectors.count << vectors.vector_bits) {}

  INLINE Complex<Real> entry(u32 index) const {
    const Complex<Real> value = load(entries + index);
    return args.conjugates ? conjugate(value) : value;
  }

  INLINE Complex<Real> entry(u32 row, u32 column, u32 bits) const {
    return entry(args.transposes ? column << bits | row : row << bits | column);
  }

  INLINE Complex<Real> read(u64 index) const { return load(states + (index ^ vectors.source)); }

  INLINE void write(u64 index, Complex<Real> value) const {
    Complex<Real>* target = states + (index ^ vectors.target);
    if (args.negates) value = value * Real(-1);
    store(target, vectors.source == vectors.target ? value : value + load(target));
  }
};

// A thread holds a whole vector of a gate on one or two qubits. Its neighbours' vectors then lie next to its own, so
// that a warp writes whole sectors of memory.
template <typename Real, u32 BITS>
INLINE void product_in_registers(const MatrixProduct& args) {
  constexpr u32 SIZE = 1 << BITS;
  const u32* steps = args.vectors.steps;
  const u64 num_vectors = args.vectors.count << args.vectors.vector_bits, num_threads = u64(gridDim.x) * blockDim.x;
#pragma unroll 1
  for (u64 vector = u64(blockIdx.x) * blockDim.x + threadIdx.x; vector < num_vectors; vector += num_threads) {
    const Multiplication<Real> product(args, vector);
    const u64 start = start_of(args.vectors, vector);
    const auto place = [&](u32 index) { return start ^ (index & 1 ? steps[0] : 0) ^ (index & 2 ? steps[1] : 0); };
    Complex<Real> values[SIZE];
#pragma unroll
    for (u32 index = 0; index < SIZE; index++) values[index] = product.read(place(index));
#pragma unroll
    for (u32 own = 0; own < SIZE; own++) {
      Complex<Real> sum{};
#pragma unroll
      for (u32 other = 0; other < SIZE; other++) sum = multiply_add(product.entry(own, other, BITS), values[other], sum);
      product.write(place(own), sum);
    }
  }
}

// A thread makes one value of each of a few vectors that share a matrix. A block holds its vectors in shared memory.
template <typename Real>
INLINE void matrix_product(const WithTables<MatrixProduct>& all) {
  const MatrixProduct& args = all.args;
  const u32 bits = args.vectors.matrix_bits, size = 1u << bits, own = threadIdx.x & (size - 1);
  if (bits == 1) return product_in_registers<Real, 1>(args);
  if (bits == 2) return product_in_registers<Real, 2>(args);
  const u64 first = (u64(blockIdx.x) * blockDim.x + threadIdx.x) >> bits << args.group_bits;
  const Multiplication<Real> product(args, first);
  const u32 offset = combined(args.vectors.steps, own);
  const u32 count = first < product.num_vectors ? u32(min(product.num_vectors - first, 1ull << args.group_bits)) : 0;
  Complex<Real>* values = shared_memory<Complex<Real>>() + (threadIdx.x - own);
#pragma unroll 1
  for (u32 i = 0; i < count; i++) {
    store(values + i * blockDim.x + own, product.read(start_of(args.vectors, first + i) ^ offset));
  }
  __syncthreads();
  if (count == 0) return;
  Complex<Real> sums[MOST_VECTORS_PER_THREAD] = {};
#pragma unroll 2
  for (u32 other = 0; other < size; other++) {
    const Complex<Real> entry = product.entry(own, other, bits);
#pragma unroll
    for (u32 i = 0; i < MOST_VECTORS_PER_THREAD; i++) {
      if (i < count) sums[i] = multiply_add(entry, load(values + i * blockDim.x + other), sums[i]);
    }
  }
#pragma unroll
  for (u32 i = 0; i < MOST_VECTORS_PER_THREAD; i++) {
    if (i < count) product.write(start_of(args.vectors, first + i) ^ offset, sums[i]);
  }
}

// A group of threads, which lies within one block, takes each vector.
template <typename Real>
INLINE void column_product(const WithTables<MatrixProduct>& all) {
  const MatrixProduct& args = all.args;
  const u64 vector = (u64(blockIdx.x) * blockDim.x + threadIdx.x) >> args.group_bits;
  const Multiplication<Real> product(args, vector);
  const u32 lane = threadIdx.x & low_mask(args.group_bits), lanes = 1u << args.group_bits;
  const u32 len = vector < product.num_vectors ? args.vectors.column_len : 0;
  const u64 start = start_of(args.vectors, vector), own_start = start ^ combined(args.vectors.steps, lane);
  const auto place = [&](u32 index) { return own_start ^ combined(args.vectors.steps, index - lane); };
  if (!args.transposes) {
    const Complex<Real> first = len ? product.read(start) : Complex<Real>{};
    __syncthreads();
#pragma unroll 1
    for (u32 index = lane; index < len; index += lanes) product.write(place(index), product.entry(index) * first);
    return;
  }
  Complex<double> sum{};
#pragma unroll 1
  for (u32 index = lane; index < len; index += lanes) {
    sum = sum + rounded<double>(product.entry(index) * product.read(place(index)));
    if (args.vectors.source == args.vectors.target) product.write(place(index), {});
  }
  sum.re = group_sum(sum.re, args.group_bits);
  __syncthreads();
  sum.im = group_sum(sum.im, args.group_bits);
  if (len && lane == 0) product.write(start, rounded<Real>(sum));
}

// A thread sums one entry over one slab of vectors. It takes them in the order of the Gray code, so that each is one
// step from the last.
template <typename Real>
INLINE void matrix_gradient(const WithTables<MatrixGradient>& all) {
  constexpr u32 VECTORS_PER_SUM = 32;
  const MatrixGradient& args = all.args;
  const Vectors& vectors = args.vectors;
  const u32 column_bits = vectors.column_len ? 0 : vectors.matrix_bits;
  const u32 len = vectors.column_len ? vectors.column_len : 1u << 2 * column_bits;
  const u64 number = u64(blockIdx.x) * blockDim.x + threadIdx.x, slab = number / len;
  if (slab << args.slab_bits >= vectors.count << vectors.vector_bits) return;
  const u32 entry = u32(number % len);
  const u32 to_left = vectors.target ^ combined(vectors.steps, entry >> column_bits);
  const u32 to_right = vectors.source ^ combined(vectors.steps, entry & low_mask(column_bits));
  u64 start = start_of(vectors, slab << args.slab_bits);
  Complex<double> total{};
  Complex<Real> recent{};
#pragma unroll 1
  for (u64 taken = 1;; taken++) {
    if (start >> vectors.num_bits < vectors.count) {
      const Complex<Real> left = load(static_cast<const Complex<Real>*>(args.left) + (start ^ to_left));
      const Complex<Real> right = load(static_cast<const Complex<Real>*>(args.right) + (start ^ to_right));
      recent = multiply_add(left, conjugate(right), recent);
    }
    const u32 bit = __ffsll(taken) - 1;
    if (taken % VECTORS_PER_SUM == 0 || bit == args.slab_bits) total = total + rounded<double>(recent), recent = {};
    if (bit == args.slab_bits) break;
    start ^= bit < vectors.vector_bits ? vectors.steps[vectors.matrix_bits + bit]
                                       : 1ull << (vectors.num_bits + bit - vectors.vector_bits);
  }
  if (args.conjugates) total = conjugate(total);
  auto* target = reinterpret_cast<Complex<double>*>(args.gradient) + slab / args.num_slabs * args.stride + entry;
  if (args.adds && slab % args.num_slabs == 0) total = total + load(target);
  store(args.num_slabs == 1 ? target : reinterpret_cast<Complex<double>*>(args.partials) + number, total);
}
