// The kernels' arguments. src/args.rs has the same structs and describes their fields.
#pragma once
#include "complex.cuh"

constexpr int MAX_QUBITS = 30;

enum class DType : u32 {
  Bool, UInt8, Int8, UInt16, Int16, Float16, BFloat16, Float32, Complex64,
  UInt32, Int32, UInt64, Int64, Float64, Complex128,
};

struct Rows {
  const char* start;
  u64 count;
  i64 row_stride;
  i64 strides[MAX_QUBITS];
  u32 lengths[MAX_QUBITS];
  u32 axes, width;
  DType dtype;
};

struct Status {
  u64* first_bad_row;
  u32* failed;
  u64 first_row;
};

struct Batch {
  Rows rows;
  Status status;
  void* states;
  u32 num_qubits, big_endian;
};

enum class DenseStage : u32 { Whole, Sum, Scale };

struct DenseArgs {
  Batch batch;
  Complex<double> pad;
  double norm_tolerance;
  void* gradient;
  char* sums;
  u64 sums_stride;
  u32 tiles_per_row, launched_tiles, group_bits, cluster_bits;
  DenseStage stage;
};

enum class ProductSource : u32 { Rotations, Bits, Index };

struct ProductArgs {
  Batch batch;
  Complex<double> constant[2][2], cosine[2][2], sine[2][2];
  double scale;
  void* partials;
  u32 repeats;
  ProductSource source;
};

struct LayersPass {
  u32 low_bits, high_from, transformed, folded_bits, steps, starts_with_diagonal;
};

struct LayersArgs {
  Batch batch;
  double scale, shift, magnitude;
  const void* source;
  const void* partner;
  void* sensitivities;
  LayersPass pass;
  u32 run_bits, parities, centred, adds_to_sensitivities, ends_in_sensitivities;
  unsigned char counts[MAX_QUBITS * (MAX_QUBITS - 1) / 2];
};

struct PrecheckArgs {
  Batch batch;
  double bound;
  u32 whole;
};

struct SumArgs {
  const void* partials;
  void* sums;
  u64 count;
  u32 partials_per_row, terms, sums_per_row, group_bits;
};

static_assert(sizeof(Batch) == 440 && sizeof(DenseArgs) == 512 && sizeof(ProductArgs) == 656 &&
              sizeof(LayersArgs) == 968 && sizeof(PrecheckArgs) == 456 && sizeof(SumArgs) == 40);
