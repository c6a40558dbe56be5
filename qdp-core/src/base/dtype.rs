//! The types that input may have, and the two precisions of a state.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::base::error::{MahoutError, Result, invalid};

/// The precision of a state's real and imaginary parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// complex64 amplitudes.
    #[default]
    Float32,
    /// complex128 amplitudes.
    Float64,
}

impl Precision {
    /// Bytes in one complex amplitude.
    pub const fn amplitude_bytes(self) -> usize {
        self.complex_dtype().size()
    }

    /// The type of an amplitude.
    pub const fn complex_dtype(self) -> DType {
        match self {
            Self::Float32 => DType::Complex64,
            Self::Float64 => DType::Complex128,
        }
    }

    /// The type of an amplitude's real part.
    pub const fn real_dtype(self) -> DType {
        match self {
            Self::Float32 => DType::Float32,
            Self::Float64 => DType::Float64,
        }
    }

    /// The precision whose amplitudes have this type.
    pub(crate) fn of_amplitudes(dtype: DType) -> Option<Self> {
        [Self::Float32, Self::Float64].into_iter().find(|precision| precision.complex_dtype() == dtype)
    }
}

impl std::str::FromStr for Precision {
    type Err = MahoutError;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "float32" | "f32" | "float" => Ok(Self::Float32),
            "float64" | "f64" | "double" => Ok(Self::Float64),
            _ => Err(invalid!("unsupported precision '{name}': use 'float32' or 'float64'")),
        }
    }
}

/// The type of an input value, in the machine's byte order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    UInt8,
    Int8,
    UInt16,
    Int16,
    Float16,
    BFloat16,
    Float32,
    Complex64,
    UInt32,
    Int32,
    UInt64,
    Int64,
    Float64,
    Complex128,
}

impl DType {
    /// Every type.
    pub const ALL: &[Self] = &[
        Self::Bool,
        Self::UInt8,
        Self::Int8,
        Self::UInt16,
        Self::Int16,
        Self::Float16,
        Self::BFloat16,
        Self::Float32,
        Self::Complex64,
        Self::UInt32,
        Self::Int32,
        Self::UInt64,
        Self::Int64,
        Self::Float64,
        Self::Complex128,
    ];

    /// Bytes in one value.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::UInt8 | Self::Int8 => 1,
            Self::UInt16 | Self::Int16 | Self::Float16 | Self::BFloat16 => 2,
            Self::UInt32 | Self::Int32 | Self::Float32 => 4,
            Self::UInt64 | Self::Int64 | Self::Float64 | Self::Complex64 => 8,
            Self::Complex128 => 16,
        }
    }

    /// Real numbers in one value: 2 for complex types, else 1.
    pub(crate) const fn parts(self) -> usize {
        match self {
            Self::Complex64 | Self::Complex128 => 2,
            _ => 1,
        }
    }

    /// The name that NumPy and torch give this type.
    pub fn name(self) -> String {
        format!("{self:?}").to_ascii_lowercase()
    }
}

/// A Rust type that can be input.
pub trait Element: Copy + Send + Sync + sealed::Sealed + 'static {
    /// How QDP names this type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(
            impl sealed::Sealed for $rust {}
            impl Element for $rust {
                const DTYPE: DType = DType::$dtype;
            }
        )*

        impl DType {
            pub(crate) const fn for_kernels(self) -> qdp_kernels::args::DType {
                match self {
                    $(Self::$dtype => qdp_kernels::args::DType::$dtype,)*
                }
            }
        }
    };
}

elements!(
    bool => Bool, u8 => UInt8, i8 => Int8, u16 => UInt16, i16 => Int16, u32 => UInt32, i32 => Int32,
    u64 => UInt64, i64 => Int64, f16 => Float16, bf16 => BFloat16, f32 => Float32, f64 => Float64,
    Complex32 => Complex64, Complex64 => Complex128
);
