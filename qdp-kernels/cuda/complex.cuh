// Complex numbers, and the 16-byte packs in which states are stored.
#pragma once
#include <type_traits>

using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__

template <typename Real>
struct Complex {
  Real re, im;
};

template <typename Real>
INLINE Complex<Real> operator+(Complex<Real> a, Complex<Real> b) { return {a.re + b.re, a.im + b.im}; }

template <typename Real>
INLINE Complex<Real> operator*(Complex<Real> a, Real b) { return {a.re * b, a.im * b}; }

template <typename Real>
INLINE Complex<Real> operator*(Complex<Real> a, Complex<Real> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// a * b + c
template <typename Real>
INLINE Complex<Real> multiply_add(Complex<Real> a, Complex<Real> b, Complex<Real> c) {
  return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}

template <typename Real>
INLINE Complex<Real> conjugate(Complex<Real> a) { return {a.re, -a.im}; }

template <typename Real, typename From>
INLINE Complex<Real> rounded(Complex<From> a) { return {Real(a.re), Real(a.im)}; }

// Values that one instruction moves.
template <typename T, int COUNT = 16 / sizeof(T)>
struct alignas(COUNT * sizeof(T) < 16 ? COUNT * sizeof(T) : 16) Pack {
  static constexpr int SIZE = COUNT;
  T values[COUNT];
};

template <typename Real>
using Pair = std::conditional_t<sizeof(Real) == 4, float2, double2>;

// `load` and `store` move a complex number in one instruction. `Complex` is not aligned enough for the compiler to do
// that by itself.
template <typename Real>
INLINE Complex<Real> load(const Complex<Real>* address) {
  const Pair<Real> pair = *reinterpret_cast<const Pair<Real>*>(address);
  return {pair.x, pair.y};
}

// Streaming stores do not push prefetched rows out of the cache. Where nothing is prefetched they are a little slower.
enum class Caching { Normal, Streaming };

template <Caching CACHING, typename Vector>
INLINE void store_vector(void* address, Vector value) {
  if constexpr (CACHING == Caching::Streaming) __stcs(static_cast<Vector*>(address), value);
  else *static_cast<Vector*>(address) = value;
}

template <Caching CACHING = Caching::Normal, typename Real>
INLINE void store(Complex<Real>* address, Complex<Real> value) {
  store_vector<CACHING>(address, Pair<Real>{value.re, value.im});
}

// A caller's buffer may start one amplitude past a 16-byte boundary.
template <Caching CACHING, typename Real>
INLINE void store_pack(Complex<Real>* address, const Pack<Complex<Real>>& pack, bool aligned) {
  const Complex<Real> a = pack.values[0];
  if constexpr (sizeof(Real) == 4) {
    const Complex<float> b = pack.values[1];
    if (aligned) return store_vector<CACHING>(address, float4{a.re, a.im, b.re, b.im});
    store<CACHING>(address + 1, b);
  }
  store<CACHING>(address, a);
}

constexpr u32 PREFETCH_BYTES = 64;

INLINE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

INLINE bool is_aligned(const void* address, u32 bytes) { return reinterpret_cast<u64>(address) % bytes == 0; }

INLINE u32 low_mask(u32 bits) { return (1u << bits) - 1; }

// The xor of the steps that the bits of `choice` name.
INLINE u32 combined(const u32* steps, u32 choice) {
  u32 sum = 0;
#pragma unroll 1
  for (; choice; choice &= choice - 1) sum ^= steps[__ffs(choice) - 1];
  return sum;
}

// The same for a choice among the lowest few, which may differ from thread to thread at no cost.
template <u32 BITS>
INLINE u32 combined_of_low(const u32* steps, u32 choice) {
  u32 sum = 0;
#pragma unroll
  for (u32 bit = 0; bit < BITS; bit++) sum ^= choice >> bit & 1 ? steps[bit] : 0;
  return sum;
}

INLINE double not_a_number() { return __longlong_as_double(0x7ff8000000000000); }

// The block's dynamic shared memory.
template <typename T>
INLINE T* shared_memory() {
  extern __shared__ Pack<char> dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}
