// The kernels that make a plan's start, by the names that qdp-core/src/cuda looks them up with.
#include "convert.cuh"
#include "dense.cuh"
#include "kernel.cuh"
#include "layers.cuh"
#include "layers_backward.cuh"
#include "precheck.cuh"
#include "product.cuh"
#include "product_backward.cuh"

KERNEL(precheck, Precheck, 256, 4, precheck_rows)

#define DENSE_KERNELS(name, blocks, ...)                                     \
  KERNEL(dense_encode_##name, Dense, 512, blocks, dense<false, __VA_ARGS__>) \
  KERNEL(dense_backward_##name, Dense, 512, 1, dense<true, __VA_ARGS__>)

DENSE_KERNELS(f32_narrow_short, 2, float, float, 1, 32)
DENSE_KERNELS(f32_narrow_long, 2, float, float, 1, 128)
KERNEL(dense_totals, Dense, 1024, 1, dense_totals_of_rows)

#define LAYERS_KERNELS(name, threads, blocks, ...)                    \
  KERNEL(layers_encode_from_ones_##name, Layers, threads, blocks,     \
         layers_encode_from_ones<__VA_ARGS__, Folding::None>)         \
  KERNEL(layers_encode_folded_##name, Layers, threads, blocks,        \
         layers_encode_from_ones<__VA_ARGS__, Folding::InEachThread>) \
  KERNEL(layers_encode_from_stored_##name, Layers, threads, blocks, layers_encode_from_stored<__VA_ARGS__>)

LAYERS_KERNELS(f32_small, 256, 4, Tile<float, 4, 12>, Sines::Fast)
LAYERS_KERNELS(f32_medium, 128, 5, Tile<float, 5, 12>, Sines::Fast)
LAYERS_KERNELS(f32_large, 256, 2, Tile<float, 5, 13>, Sines::Fast)
KERNEL(layers_encode_folded_f32_wide, Layers, 256, 2,
       layers_encode_from_ones<Tile<float, 5, 13>, Sines::Fast, Folding::OnTensorCores>)
KERNEL(layers_encode_from_stored_f32_huge, Layers, 512, 1, layers_encode_from_stored<Tile<float, 5, 14>, Sines::Fast>)
LAYERS_KERNELS(f32_precise, 256, 3, Tile<float, 4, 12>, Sines::Precise)
LAYERS_KERNELS(f64, 128, 4, Tile<double, 4, 11>, Sines::Precise)
KERNEL(layers_backward_f32_small, Layers, 256, 3, layers_backward<Tile<float, 4, 12>, Sines::Fast>)
KERNEL(layers_backward_f32_medium, Layers, 128, 4, layers_backward<Tile<float, 5, 12>, Sines::Fast>)
KERNEL(layers_backward_f32_large, Layers, 256, 2, layers_backward<Tile<float, 5, 13>, Sines::Fast>)
KERNEL(layers_backward_f64, Layers, 128, 3, layers_backward<Tile<double, 4, 11>, Sines::Precise>)

#define KERNELS_OF_PRECISION(name, Real)                                                        \
  DENSE_KERNELS(name##_wide_short, 2, Real, double, 1, 32)                                      \
  DENSE_KERNELS(name##_wide_long, 2, Real, double, 1, 128)                                      \
  DENSE_KERNELS(name##_complex_short, 2, Real, double, 2, 32)                                   \
  KERNEL(product_encode_##name, Product, PRODUCT_THREADS, 4, product_encode<Real>)              \
  KERNEL(product_backward_##name, Product, PRODUCT_BACKWARD_THREADS, 2, product_backward<Real>) \
  KERNEL(layers_chain_rule_##name, Layers, 256, 1, layers_chain_rule<Real>)                     \
  KERNEL(sum_partials_##name, SumPartials, 256, 1, sum_partials<Real>)                          \
  KERNEL(convert_##name, Batch, 256, 1, convert<Real>)

KERNELS_OF_PRECISION(f32, float)
KERNELS_OF_PRECISION(f64, double)
