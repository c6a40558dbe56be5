//! Complex arithmetic on the widest vectors that the processor has.
//!
//! Only code that is inlined into [`vectorised!`] may use those vectors, hence the many `#[inline(always)]`.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable, cast};
use num_complex::{Complex, Complex64};
use num_traits::{Float, NumAssign};
use pulp::Simd;

/// Compiles `body` for each instruction set, and runs the one that `workers` chose.
macro_rules! vectorised {
    ($workers:expr, |$simd:ident| $body:expr) => {
        match $workers.arch {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => vectorised!(@with $simd, $body),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => vectorised!(@with $simd, $body),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => vectorised!(@with $simd, $body),
            _ => {
                let $simd = pulp::Scalar;
                vectorised!(@with $simd, $body)
            }
        }
    };
    (@with $simd:expr, $body:expr) => {
        pulp::Simd::vectorize($simd, $crate::cpu::simd::once(#[inline(always)] move || $body))
    };
    (@apart $simd:expr, $body:expr) => {
        $crate::cpu::simd::apart($simd, #[inline(always)] || $body)
    };
}
pub(super) use vectorised;

/// Makes `work` a function of its own, with its own registers. Several short ones also compile faster than a long one.
#[inline(never)]
pub(super) fn apart<S: Simd, R>(simd: S, work: impl FnOnce() -> R) -> R {
    vectorised!(@with simd, {
        // Only in a frame that holds an aligned value does the compiler align the registers that it spills.
        std::hint::black_box(&mut Aligned([0u8; 1]));
        work()
    })
}

/// Makes a closure `FnOnce`. Any other kind is called through a shim, which may not be inlined.
#[inline(always)]
pub(super) fn once<R, F: FnOnce() -> R>(work: F) -> F {
    work
}

/// The most amplitudes that any [`Pack`] holds.
pub(super) const WIDEST_PACK: usize = 8;

/// The type of an amplitude's two parts.
pub(super) trait Real: Float + NumAssign + Pod + Into<f64> + Send + Sync {
    /// The degree at which a Taylor series of up to an eighth of a turn is as exact as this type.
    const DEGREE: usize;
    /// One register of complex numbers.
    type Lanes<S: Simd>: Pod;

    fn of(value: f64) -> Self;
    /// Reads the bits as a number from -1/2 to 1/2.
    fn signed_fraction(bits: u64) -> Self;

    fn splat<S: Simd>(simd: S, value: Complex<Self>) -> Self::Lanes<S>;
    fn add_lanes<S: Simd>(simd: S, a: Self::Lanes<S>, b: Self::Lanes<S>) -> Self::Lanes<S>;
    fn sub_lanes<S: Simd>(simd: S, a: Self::Lanes<S>, b: Self::Lanes<S>) -> Self::Lanes<S>;
    fn mul_lanes<S: Simd>(simd: S, a: Self::Lanes<S>, b: Self::Lanes<S>) -> Self::Lanes<S>;
    /// `a b + c` for each real part by itself. A register must hold more than one complex number.
    fn mul_add_parts<S: Simd>(simd: S, a: Self::Lanes<S>, b: Self::Lanes<S>, c: Self::Lanes<S>) -> Self::Lanes<S>;
}

macro_rules! real {
    (
        $real:ty, $integer:ty, $degree:literal,
        $lanes:ident, $splat:ident, $add:ident, $sub:ident, $mul:ident, $fused:ident
    ) => {
        impl Real for $real {
            const DEGREE: usize = $degree;
            type Lanes<S: Simd> = S::$lanes;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn signed_fraction(bits: u64) -> Self {
                (bits >> (64 - <$integer>::BITS)) as $integer as Self * (-0.5 / <$integer>::MIN as Self)
            }
            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Complex<Self>) -> S::$lanes {
                simd.$splat(value)
            }
            #[inline(always)]
            fn add_lanes<S: Simd>(simd: S, a: S::$lanes, b: S::$lanes) -> S::$lanes {
                simd.$add(a, b)
            }
            #[inline(always)]
            fn sub_lanes<S: Simd>(simd: S, a: S::$lanes, b: S::$lanes) -> S::$lanes {
                simd.$sub(a, b)
            }
            #[inline(always)]
            fn mul_lanes<S: Simd>(simd: S, a: S::$lanes, b: S::$lanes) -> S::$lanes {
                simd.$mul(a, b)
            }
            #[inline(always)]
            fn mul_add_parts<S: Simd>(simd: S, a: S::$lanes, b: S::$lanes, c: S::$lanes) -> S::$lanes {
                cast(simd.$fused(cast(a), cast(b), cast(c)))
            }
        }
    };
}
real!(f32, i32, 10, c32s, splat_c32s, add_c32s, sub_c32s, mul_c32s, mul_add_f32s);
real!(f64, i64, 16, c64s, splat_c64s, add_c64s, sub_c64s, mul_c64s, mul_add_f64s);

#[inline(always)]
pub(super) fn narrow<T: Real>(value: Complex64) -> Complex<T> {
    Complex::new(T::of(value.re), T::of(value.im))
}

#[inline(always)]
pub(super) fn widen<T: Real>(value: Complex<T>) -> Complex64 {
    Complex::new(value.re.into(), value.im.into())
}

/// What every amplitude of a bad row becomes.
#[inline(always)]
pub(super) fn nan<T: Real>() -> Complex<T> {
    Complex::new(T::nan(), T::nan())
}

/// A register that holds `value(0)`, `value(1)` and so on.
#[inline(always)]
pub(super) fn lanes<Register: Pod, V: Pod>(value: impl Fn(usize) -> V) -> Register {
    let mut register = [Register::zeroed()];
    for (lane, slot) in bytemuck::cast_slice_mut(&mut register).iter_mut().enumerate() {
        *slot = value(lane);
    }
    register[0]
}

/// A register of float64 from as many values.
#[inline(always)]
pub(super) fn widened<Register: Pod, T: Real>(values: &[T]) -> Register {
    // Here and below, the compiler does not find the wide conversions by itself.
    match (size_of::<T>(), size_of::<Register>()) {
        // SAFETY: only AVX-512 has registers of this size.
        #[cfg(target_arch = "x86_64")]
        (4, 64) => cast(unsafe { x86::_mm512_cvtps_pd(bytemuck::pod_read_unaligned(bytemuck::cast_slice(values))) }),
        // SAFETY: as above, for AVX2.
        #[cfg(target_arch = "x86_64")]
        (4, 32) => cast(unsafe { x86::_mm256_cvtps_pd(bytemuck::pod_read_unaligned(bytemuck::cast_slice(values))) }),
        _ => lanes::<_, f64>(|lane| values[lane].into()),
    }
}

/// Rounds a register of float64 into as many values.
#[inline(always)]
pub(super) fn narrow_into<Register: Pod, T: Real>(exact: Register, values: &mut [T]) {
    match (size_of::<T>(), size_of::<Register>()) {
        // SAFETY: only AVX-512 has registers of this size.
        #[cfg(target_arch = "x86_64")]
        (4, 64) => values.copy_from_slice(bytemuck::cast_slice(&[unsafe { x86::_mm512_cvtpd_ps(cast(exact)) }])),
        // SAFETY: as above, for AVX2.
        #[cfg(target_arch = "x86_64")]
        (4, 32) => values.copy_from_slice(bytemuck::cast_slice(&[unsafe { x86::_mm256_cvtpd_ps(cast(exact)) }])),
        _ => values.iter_mut().zip(bytemuck::cast_slice(&[exact])).for_each(|(value, &exact)| *value = T::of(exact)),
    }
}

/// A register of values from a pair of them: lane k is the pair's value at `index(k)`.
#[inline(always)]
pub(super) fn pick<Register: Pod, V: Pod>(pair: [Register; 2], index: impl Fn(usize) -> usize) -> Register {
    #[cfg(target_arch = "x86_64")]
    {
        let words = size_of::<V>() / 4;
        let word = |word| (index(word / words) * words + word % words) as u32;
        match size_of::<Register>() {
            // SAFETY: only AVX-512 has registers of this size.
            64 => return cast(unsafe { x86::_mm512_permutex2var_epi32(cast(pair[0]), lanes(word), cast(pair[1])) }),
            // SAFETY: as above, for AVX2.
            32 => unsafe {
                let first = x86::_mm256_permutevar8x32_ps(cast(pair[0]), lanes(word));
                let second = x86::_mm256_permutevar8x32_ps(cast(pair[1]), lanes(word));
                return cast(x86::_mm256_blendv_ps(first, second, lanes(|at| if word(at) < 8 { 0 } else { -1 })));
            },
            _ => {}
        }
    }
    lanes(|lane| bytemuck::cast_slice::<_, V>(&pair)[index(lane)])
}

/// A register whose lane k is that of `set` if the mask has the bit k, and otherwise that of `clear`.
#[inline(always)]
pub(super) fn blend<Register: Pod, V: Pod>(mask: u32, set: Register, clear: Register) -> Register {
    #[cfg(target_arch = "x86_64")]
    match (size_of::<Register>(), size_of::<V>()) {
        // SAFETY: only AVX-512 has registers of this size.
        (64, 4) => return cast(unsafe { x86::_mm512_mask_blend_ps(mask as u16, cast(clear), cast(set)) }),
        // SAFETY: as above.
        (64, 8) => return cast(unsafe { x86::_mm512_mask_blend_pd(mask as u8, cast(clear), cast(set)) }),
        // SAFETY: as above, for AVX2.
        (32, bytes) => unsafe {
            let to_signs = lanes(|word| 31 - (4 * word / bytes) as u32);
            let signs = x86::_mm256_sllv_epi32(x86::_mm256_set1_epi32(mask as i32), to_signs);
            return cast(x86::_mm256_blendv_ps(cast(clear), cast(set), cast(signs)));
        },
        _ => {}
    }
    lanes(|lane| bytemuck::cast_slice::<_, V>(&[if mask >> lane & 1 == 1 { set } else { clear }])[lane])
}

/// The mask of the lanes whose sign bit is set.
#[inline(always)]
pub(super) fn signs<Register: Pod, T: Real>(register: Register) -> u32 {
    match (size_of::<Register>(), size_of::<T>()) {
        // SAFETY: only AVX-512 has registers of this size.
        #[cfg(target_arch = "x86_64")]
        (64, 4) => unsafe { x86::_mm512_movepi32_mask(cast(register)).into() },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        (64, 8) => unsafe { x86::_mm512_movepi64_mask(cast(register)).into() },
        _ => {
            let sign = |(lane, value): (usize, &T)| u32::from(value.is_sign_negative()) << lane;
            bytemuck::cast_slice(&[register]).iter().enumerate().map(sign).sum()
        }
    }
}

/// Scratch space that starts on a cache line, so that no vector straddles two.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Aligned<T, const LEN: usize>(pub [T; LEN]);

impl<T: Pod, const LEN: usize> Aligned<T, LEN> {
    #[inline(always)]
    pub fn zeroed() -> Self {
        Self([T::zeroed(); LEN])
    }

    /// Not inlined, so that the caller's frame has no room for a copy.
    #[inline(never)]
    pub fn boxed() -> Box<Self> {
        Box::new(Self::zeroed())
    }
}

/// Neighbouring amplitudes in one register.
#[derive(Clone, Copy)]
pub(super) struct Pack<T: Real, S: Simd> {
    simd: S,
    lanes: T::Lanes<S>,
}

impl<T: Real, S: Simd> Pack<T, S> {
    pub const LEN: usize = size_of::<T::Lanes<S>>() / size_of::<Complex<T>>();
    /// The bits of an amplitude's index that choose its lane.
    pub const BITS: usize = Self::LEN.ilog2() as usize;

    #[inline(always)]
    pub fn splat(simd: S, value: Complex<T>) -> Self {
        Self { simd, lanes: T::splat(simd, value) }
    }

    #[inline(always)]
    pub fn from_fn(simd: S, value: impl Fn(usize) -> Complex<T>) -> Self {
        Self { simd, lanes: lanes(value) }
    }

    /// Rounds real and imaginary parts, which come in turn.
    #[inline(always)]
    pub fn from_parts(simd: S, part: impl Fn(usize) -> f64 + Copy) -> Self {
        let lanes = match (size_of::<T>(), size_of::<T::Lanes<S>>()) {
            // SAFETY: only AVX-512 has lanes of this size.
            #[cfg(target_arch = "x86_64")]
            (4, 64) => unsafe {
                cast([x86::_mm512_cvtpd_ps(lanes(part)), x86::_mm512_cvtpd_ps(lanes(|i| part(8 + i)))])
            },
            // SAFETY: as above, for AVX2.
            #[cfg(target_arch = "x86_64")]
            (4, 32) => unsafe {
                cast([x86::_mm256_cvtpd_ps(lanes(part)), x86::_mm256_cvtpd_ps(lanes(|i| part(4 + i)))])
            },
            _ => lanes(|index| T::of(part(index))),
        };
        Self { simd, lanes }
    }

    /// Rounds real numbers, and gives them imaginary parts of zero.
    #[inline(always)]
    pub fn from_reals(simd: S, real: impl Fn(usize) -> f64) -> Self {
        let lanes = match (size_of::<T>(), size_of::<T::Lanes<S>>()) {
            // SAFETY: only AVX-512 has lanes of this size.
            #[cfg(target_arch = "x86_64")]
            (4, 64) => cast(unsafe { x86::_mm512_cvtepu32_epi64(cast(x86::_mm512_cvtpd_ps(lanes(real)))) }),
            // SAFETY: as above, for AVX2.
            #[cfg(target_arch = "x86_64")]
            (4, 32) => cast(unsafe { x86::_mm256_cvtepu32_epi64(cast(x86::_mm256_cvtpd_ps(lanes(real)))) }),
            _ => lanes(|lane| Complex::from(T::of(real(lane)))),
        };
        Self { simd, lanes }
    }

    /// Reads the start of `values`.
    #[inline(always)]
    pub fn load(simd: S, values: &[Complex<T>]) -> Self {
        // SAFETY: the slice has the size of the lanes, for which any bits are valid.
        Self { simd, lanes: unsafe { values[..Self::LEN].as_ptr().cast::<T::Lanes<S>>().read_unaligned() } }
    }

    #[inline(always)]
    pub fn values(&self) -> &[Complex<T>] {
        bytemuck::cast_slice(std::slice::from_ref(&self.lanes))
    }

    /// Writes the start of `values`.
    #[inline(always)]
    pub fn store(self, values: &mut [Complex<T>]) {
        // SAFETY: the slice has the size of the lanes, and any bits are valid for it.
        unsafe { values[..Self::LEN].as_mut_ptr().cast::<T::Lanes<S>>().write_unaligned(self.lanes) }
    }

    /// Writes finished amplitudes. With `streaming` they may bypass the cache, which saves reading the old
    /// ones, and must not be touched again before [`finish_streaming`].
    #[inline(always)]
    pub fn put(self, values: &mut [Complex<T>], streaming: bool) {
        let (start, bytes) = (values[..Self::LEN].as_mut_ptr(), size_of::<T::Lanes<S>>());
        match bytes {
            _ if !streaming || !start.addr().is_multiple_of(bytes) => self.store(values),
            // SAFETY: the target is aligned and large enough, and only AVX-512 has lanes of this size.
            #[cfg(target_arch = "x86_64")]
            64 => unsafe { x86::_mm512_stream_ps(start.cast(), cast(self.lanes)) },
            // SAFETY: as above, for AVX2.
            #[cfg(target_arch = "x86_64")]
            32 => unsafe { x86::_mm256_stream_ps(start.cast(), cast(self.lanes)) },
            _ => self.store(values),
        }
    }

    /// Replaces each pair of lanes that differ in `bit` by its sum and its difference.
    #[inline(always)]
    pub fn butterfly(self, bit: usize) -> Self {
        let one = Complex::new(T::one(), T::one());
        let signs = Self::from_fn(self.simd, |lane| if lane >> bit & 1 == 0 { one } else { -one });
        let partners = Self::from_fn(self.simd, |lane| self.values()[lane ^ 1 << bit]);
        Self { lanes: T::mul_add_parts(self.simd, self.lanes, signs.lanes, partners.lanes), ..self }
    }

    /// Replaces all of `values`, a pack at a time, by `change(offset, pack)`. The last pack is padded.
    #[inline(always)]
    pub fn update(simd: S, values: &mut [Complex<T>], streaming: bool, change: impl Fn(usize, Self) -> Self) {
        let (whole, rest) = values.split_at_mut(values.len() / Self::LEN * Self::LEN);
        for (index, pack) in whole.chunks_exact_mut(Self::LEN).enumerate() {
            change(index * Self::LEN, Self::load(simd, pack)).put(pack, streaming);
        }
        if !rest.is_empty() {
            let padded = Self::from_fn(simd, |lane| rest.get(lane).copied().unwrap_or(Complex::zeroed()));
            rest.copy_from_slice(&change(whole.len(), padded).values()[..rest.len()]);
        }
    }
}

macro_rules! operator {
    ($operator:ident, $method:ident, $lanes:ident) => {
        impl<T: Real, S: Simd> $operator for Pack<T, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self { lanes: T::$lanes(self.simd, self.lanes, other.lanes), ..self }
            }
        }
    };
}
operator!(Add, add, add_lanes);
operator!(Sub, sub, sub_lanes);
operator!(Mul, mul, mul_lanes);

/// Orders this thread's streamed stores before whatever it does next.
pub(super) fn finish_streaming() {
    // SAFETY: every x86-64 processor has this instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        x86::_mm_sfence()
    }
}

/// Starts to bring an address, which need not be valid, into the first-level cache.
#[inline(always)]
pub(super) fn prefetch_near(_address: *const u8) {
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(_address.cast())
    }
}

/// The same, into the second-level cache.
#[inline(always)]
pub(super) fn prefetch(_address: *const u8) {
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        x86::_mm_prefetch::<{ x86::_MM_HINT_T1 }>(_address.cast())
    }
}
