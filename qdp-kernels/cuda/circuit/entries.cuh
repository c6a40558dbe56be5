// From real numbers to the entries of dense matrices, and from the gradient by those back to the numbers.
#pragma once
#include "../rows.cuh"
#include "../sums.cuh"

constexpr u32 MATRIX_THREADS = 1u << MOST_MATRIX_BITS;

// Gives every thread the merged value of the whole block, which must consist of a power of two of whole warps.
template <typename Merge>
INLINE double merged_over_block(double value, Merge merge) {
  __shared__ double of_warp[32];
#pragma unroll
  for (u32 bit = 0; bit < 5; bit++) value = merge(value, from_lane_xor(value, 1u << bit));
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (u32 warp = 1; warp < blockDim.x / 32; warp++) value = merge(value, of_warp[warp]);
  return value;
}

// The numbers of one row, of which a block takes all or a share.
template <typename Real>
struct Numbers {
  const TableAddresses& tables;
  const MatrixEntriesOnGpu& call;
  const MatrixEntries& args;
  u64 row;
  // Each number is divided by these in turn, so that no square overflows or vanishes.
  double largest = 1, norm = 1;

  INLINE Numbers(const WithTables<MatrixEntriesOnGpu>& all)
      : tables(all.tables), call(all.args), args(call.args), row(blockIdx.x / call.blocks_per_row) {}

  INLINE double read(u32 index) const {
    index += args.first;
    if (args.source == EntrySource::Constants) return tables.constants[index];
    if (args.source != EntrySource::Slots) return read_real(call.inputs, row, index);
    return args.values[row * tables.levels[args.level].num_nodes + tables.entry_slots[index].slot];
  }

  INLINE double scaled(u32 index) const { return args.normalises ? read(index) / largest / norm : read(index); }

  template <typename Visit>
  INLINE void for_each(Visit visit) const {
    const u32 first = blockIdx.x % call.blocks_per_row * blockDim.x + threadIdx.x;
#pragma unroll 1
    for (u32 index = first; index < args.len * args.parts; index += call.blocks_per_row * blockDim.x) visit(index);
  }

  template <typename Term>
  INLINE double sum(Term term) const {
    double total = 0;
    for_each([&](u32 index) { total += term(index); });
    return merged_over_block(total, [](double a, double b) { return a + b; });
  }

  INLINE void measure() {
    double most = 0;
    for_each([&](u32 index) { most = fmax(most, fabs(read(index))); });
    largest = merged_over_block(most, [](double a, double b) { return fmax(a, b); });
    norm = sqrt(sum([&](u32 index) {
      const double value = read(index) / largest;
      return value * value;
    }));
  }

  // Where a number lies among the real and imaginary parts of the entries.
  INLINE u32 place(u32 index) const { return args.parts == 1 ? 2 * index : index; }

  INLINE Real* entries() const { return static_cast<Real*>(args.entries) + 2 * row * args.stride; }

  // The row level reports the rows of a bad shared level.
  INLINE void refuse() const {
    if (args.level == 0) {
      *static_cast<double*>(args.table) = not_a_number();
      return;
    }
    static_cast<Real*>(args.table)[row * args.num_entries] = Real(not_a_number());
    report_bad_row(call.status, row);
  }
};

template <typename Real>
INLINE void matrix_entries(const WithTables<MatrixEntriesOnGpu>& all) {
  Numbers<Real> numbers(all);
  if (numbers.args.normalises) numbers.measure();
  bool is_finite = true;
  numbers.for_each([&](u32 index) {
    const double value = numbers.scaled(index);
    is_finite &= isfinite(value);
    numbers.entries()[numbers.place(index)] = Real(value);
    if (numbers.args.parts == 1) numbers.entries()[2 * index + 1] = 0;
  });
  if (!is_finite) numbers.refuse();
}

template <typename Real>
INLINE void matrix_entries_backward(const WithTables<MatrixEntriesOnGpu>& all) {
  Numbers<Real> numbers(all);
  const MatrixEntries& args = numbers.args;
  const double* gradient = args.gradient + 2 * numbers.row * args.gradient_stride;
  double along = 0;
  if (args.normalises) {
    numbers.measure();
    along = numbers.sum([&](u32 index) { return numbers.scaled(index) * gradient[numbers.place(index)]; });
  }
  numbers.for_each([&](u32 index) {
    double value = gradient[numbers.place(index)];
    if (args.normalises) value = (value - along * numbers.scaled(index)) / numbers.norm / numbers.largest;
    if (args.source == EntrySource::Slots) {
      const u32 use = all.tables.entry_slots[args.first + index].derivative;
      if (use != NONE) args.uses[numbers.row * all.tables.levels[args.level].num_uses + use] = value;
    } else {
      Real& target = static_cast<Real*>(args.of_inputs)[numbers.row * all.args.inputs.width + args.first + index];
      target = Real(args.adds ? target + value : value);
    }
  });
}

// A block takes one matrix, with a thread for each of its rows, and refuses it unless U†U keeps the probes.
template <typename Real>
INLINE void matrix_check(const WithTables<MatrixEntriesOnGpu>& all) {
  const Numbers<Real> numbers(all);
  const u32 size = 1u << numbers.args.checked_bits, own = threadIdx.x;
  const auto* entries = reinterpret_cast<const Complex<Real>*>(numbers.entries());
  Complex<Real>* values = shared_memory<Complex<Real>>();
  Complex<Real> probes[PROBES], found[PROBES];
#pragma unroll
  for (u32 probe = 0; probe < PROBES; probe++) {
    double sine, cosine;
    sincos(double((own + 1) * (own + 1)) * (1 + probe * PROBE_STEP), &sine, &cosine);
    found[probe] = probes[probe] = {Real(cosine), Real(sine)};
  }
#pragma unroll 1
  for (u32 is_adjoint = 0; is_adjoint < 2; is_adjoint++) {
    __syncthreads();
#pragma unroll
    for (u32 probe = 0; probe < PROBES; probe++) {
      if (own < size) values[own * PROBES + probe] = found[probe];
      found[probe] = {};
    }
    __syncthreads();
#pragma unroll 4
    for (u32 other = 0; other < (own < size ? size : 0); other++) {
      Complex<Real> entry = load(entries + (is_adjoint ? other * size + own : own * size + other));
      if (is_adjoint) entry = conjugate(entry);
#pragma unroll
      for (u32 probe = 0; probe < PROBES; probe++) {
        found[probe] = multiply_add(entry, values[other * PROBES + probe], found[probe]);
      }
    }
  }
#pragma unroll
  for (u32 probe = 0; probe < PROBES; probe++) {
    const double re = found[probe].re - probes[probe].re, im = found[probe].im - probes[probe].im;
    if (own < size && !(re * re + im * im <= UNITARY_TOLERANCE * UNITARY_TOLERANCE)) numbers.refuse();
  }
}
