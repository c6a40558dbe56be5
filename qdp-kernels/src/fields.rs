//! The types of fields that Rust and CUDA declare differently. cbindgen does not read this file, so their names reach
//! the generated header as they are, and `cuda/args.cuh` gives them their meaning there.

/// The address of a `T`, or 0 for none. It is a `u64` in Rust and a `T*` in CUDA.
pub type Ptr<T> = <T as Pointee>::Address;

/// The same for values that a kernel only reads: a `const T*` in CUDA.
pub type ConstPtr<T> = Ptr<T>;

/// The real part, and then the imaginary part.
pub type Complex<Real> = [Real; 2];

/// Lets [`Ptr`] take a parameter, which Rust rejects in an alias that does not use it.
pub trait Pointee {
    type Address;
}

impl<T> Pointee for T {
    type Address = u64;
}

/// A type's name, size and alignment.
pub type Layout = (&'static str, usize, usize);

/// Lists the structs of a file that the header must have, beside the types of their fields.
macro_rules! layouts {
    ($($type:ty),* $(,)?) => {
        &[$((stringify!($type), size_of::<$type>(), align_of::<$type>())),*]
    };
}

pub(crate) use layouts;
