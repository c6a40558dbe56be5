// The functions that angles are made of, and their derivatives. src/functions.rs has the same for the CPU.
#pragma once
#include "../args.cuh"

__device__ __noinline__ double function_value(NodeKind kind, double a, double b) {
  switch (kind) {
    case NodeKind::Neg: return -a;
    case NodeKind::Sin: return sin(a);
    case NodeKind::Cos: return cos(a);
    case NodeKind::Tan: return tan(a);
    case NodeKind::Arcsin: return asin(a);
    case NodeKind::Arccos: return acos(a);
    case NodeKind::Arctan: return atan(a);
    case NodeKind::Tanh: return tanh(a);
    case NodeKind::Exp: return exp(a);
    case NodeKind::Log: return log(a);
    case NodeKind::Sqrt: return sqrt(a);
    case NodeKind::Abs: return fabs(a);
    case NodeKind::Sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case NodeKind::Add: return a + b;
    case NodeKind::Sub: return a - b;
    case NodeKind::Mul: return a * b;
    case NodeKind::Div: return a / b;
    case NodeKind::Along: return a == 0 ? 0 : a * b;
    case NodeKind::AlongOver: return a == 0 ? 0 : a / b;
    case NodeKind::Largest: return fmax(fabs(a), fabs(b));
    case NodeKind::Index: return a >= 0 && a < b && floor(a) == a ? a : nan("");
    case NodeKind::Bit: return floor(a / b) - 2 * floor(a / b * 0.5);
    // pow may be two units off in its last place, which a large angle would magnify.
    default: return b == 2 ? a * a : b == 1 ? a : pow(a, b);
  }
}

// The derivatives by a and by b.
INLINE double2 function_derivatives(NodeKind kind, double a, double b, double value) {
  switch (kind) {
    case NodeKind::Neg: return {-1, 0};
    case NodeKind::Sin: return {function_value(NodeKind::Cos, a, 0), 0};
    case NodeKind::Cos: return {-function_value(NodeKind::Sin, a, 0), 0};
    case NodeKind::Tan: return {1 + value * value, 0};
    case NodeKind::Arcsin: return {rsqrt((1 - a) * (1 + a)), 0};
    case NodeKind::Arccos: return {-rsqrt((1 - a) * (1 + a)), 0};
    case NodeKind::Arctan: return {1 / (1 + a * a), 0};
    case NodeKind::Tanh: return {1 - value * value, 0};
    case NodeKind::Exp: return {value, 0};
    case NodeKind::Log: return {1 / a, 0};
    case NodeKind::Sqrt: return {0.5 / value, 0};
    case NodeKind::Abs: return {function_value(NodeKind::Sign, a, 0), 0};
    case NodeKind::Sign:
    case NodeKind::Index:
    case NodeKind::Bit:
    case NodeKind::Largest: return {0, 0};
    case NodeKind::Add: return {1, 1};
    case NodeKind::Sub: return {1, -1};
    case NodeKind::Mul:
    case NodeKind::Along: return {b, a};
    case NodeKind::Div:
    case NodeKind::AlongOver: return {1 / b, -value / b};
    default:
      return {b == 0 ? 0 : b * function_value(NodeKind::Pow, a, b - 1),
              a == 0 ? 0 : value * function_value(NodeKind::Log, a, 0)};
  }
}

// The gradients by a and by b, given that by the value.
INLINE double2 function_gradients(NodeKind kind, double a, double b, double value, double of_value) {
  const double2 by = function_derivatives(kind, a, b, value);
  const bool is_still = a == 0 && (kind == NodeKind::Along || kind == NodeKind::AlongOver);
  return {of_value * by.x, is_still ? 0 : of_value * by.y};
}
