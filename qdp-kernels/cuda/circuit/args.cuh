// A planned circuit's tables and its kernels' arguments. src/circuit.rs has the same structs and describes their fields.
#pragma once
#include "../args.cuh"

constexpr u32 NONE = ~0u, WINDOW_BITS = 4, WINDOW = 1 << WINDOW_BITS, TREE_BITS = 6;

enum class NodeKind : u32 {
  Constant, Feature, Weight, Import,
  Neg, Sin, Cos, Tan, Arcsin, Arccos, Arctan, Tanh, Exp, Log, Sqrt, Abs, Sign,
  Add, Sub, Mul, Div, Pow,
};

struct alignas(16) Node {
  NodeKind kind;
  u32 slot, operands[2], operand_uses[2], uses[2];
};

enum class FactorKind : u32 { X, Y, Z, Identity, One, Matrix };

struct alignas(16) Factor {
  FactorKind kind;
  u32 source, derivative;
  float scale;
};

struct alignas(16) Fused {
  u64 turns;
  u32 factors[2], entry, sensitivity, is_term;
};

struct alignas(16) WindowOp {
  static constexpr u32 DIAGONAL = 4, MEASURE_ODD = 6;
  unsigned short kind, count;
  u32 first, operand, sensitivity;
};

struct alignas(16) Parity {
  // As two fields, the halves would take two loads and two registers.
  u32 mask, halves, entry, sum;

  INLINE u32 pattern() const { return halves & 0xffff; }
  INLINE u32 place() const { return halves >> 16; }
};

struct alignas(16) Stage {
  u32 directions[WINDOW_BITS], selectors[WINDOW_BITS], ops[2];
  unsigned short measures, is_from_zero;
  u32 live_windows, uncontrolled_gates, entry, sensitivity, trained;
  unsigned short bases[2][16];
};

struct Weighted {
  double coefficient;
  u32 input, is_identity;
};

struct LevelTables {
  const Node* nodes;
  const u32* layers;
  const Fused* fused;
  const Factor* factors;
  u32 num_nodes, num_layers, num_fused, num_uses;
};

struct Combination {
  const u32* starts;
  const Weighted* entries;
};

struct Tables {
  LevelTables levels[2];
  const double* constants;
  const u32* export_targets;
  const Stage* stages;
  const WindowOp* ops;
  const Parity* parities;
  Combination combinations[2];
  const u64* word_keys;
};

template <typename Args>
struct WithTables {
  Tables tables;
  Args args;
};

struct Coefficients {
  u64 count;
  double* values;
  void* table;
  const double *imports, *matrices;
  const void* sensitivities;
  double *uses, *exports;
  void *of_rows, *of_weights;
  u32 level, num_entries, num_partials, num_sensitivities, num_exports, adds_to_rows, single_weights;
};

struct CoefficientsOnGpu {
  Coefficients args;
  Rows rows, weights;
  Status status;
  u32 rows_per_block;
};

struct CircuitPass {
  u64 count;
  const void* table;
  void *states[2], *adjoints[2], *sums;
  u32 first_sum, num_sums, num_entries, num_qubits, position_bits, tile_bits, live_bits, stages[2], runs_forward;
  u32 read_basis[MAX_QUBITS], adjoint_basis[MAX_QUBITS], basis[MAX_QUBITS];
};

struct Combine {
  u64 count;
  const void* inputs;
  void* outputs;
  u32 transposed, num_partials, num_inputs, num_outputs, output_stride;
};

struct Draws {
  u64 seed, first_row, count, shots;
};

struct Estimate {
  Draws draws;
  void* sums;
  u32 num_partials, num_words;
};

struct Export {
  u64 count;
  double *exports, *uses;
  u32 num_exports, adds, row_step, run;
};

struct Marginal {
  u64 count;
  const void* states;
  void *probabilities, *adjoints;
  u32 num_qubits, outcome_bits, summed, steps[MAX_QUBITS];
};

struct Sample {
  Draws draws;
  const void* tree[MAX_QUBITS / TREE_BITS];
  i64* outcomes;
  u32 outcome_bits;
};

static_assert(sizeof(Node) == 32 && sizeof(Fused) == 32 && sizeof(Stage) == 128 && sizeof(Tables) == 176 &&
              sizeof(CoefficientsOnGpu) == 944 && sizeof(CircuitPass) == 456 && sizeof(Combine) == 48 &&
              sizeof(Marginal) == 168 && sizeof(Sample) == 88);
