//! One type for columns of several.

use half::{bf16, f16};

use super::fault::Decoded;
use crate::array::Rows;
use crate::base::dtype::DType::{self, *};

// Files are little-endian unless they say otherwise, and their bytes are used as they lie.
const _: () = assert!(cfg!(target_endian = "little"));

fn is_signed(dtype: DType) -> bool {
    matches!(dtype, Int8 | Int16 | Int32 | Int64)
}

fn is_whole(dtype: DType) -> bool {
    is_signed(dtype) || matches!(dtype, Bool | UInt8 | UInt16 | UInt32 | UInt64)
}

/// Whether `wide` holds every value of `narrow` exactly.
fn holds(wide: DType, narrow: DType) -> bool {
    let part = |dtype: DType| dtype.size() / dtype.parts();
    match (is_whole(wide), is_whole(narrow)) {
        _ if wide == narrow || narrow == Bool => true,
        (true, true) => wide.size() > narrow.size() && (is_signed(wide) || !is_signed(narrow)),
        (true, false) => false,
        (false, _) if wide.parts() > narrow.parts() && !is_whole(narrow) => part(wide) >= part(narrow),
        (false, _) => wide.parts() >= narrow.parts() && part(wide) > part(narrow),
    }
}

/// The narrowest type that holds both; where none does, float64 or complex128, as in NumPy.
pub(super) fn common(a: DType, b: DType) -> DType {
    let exact =
        [a, b, Int16, Int32, Int64, Float32, Float64, Complex64].into_iter().find(|&to| holds(to, a) && holds(to, b));
    exact.unwrap_or(if a.parts() + b.parts() > 2 { Complex128 } else { Float64 })
}

/// A little-endian integer of up to 8 bytes.
#[inline]
pub(super) fn integer(bytes: &[u8], dtype: DType) -> i64 {
    let negative = is_signed(dtype) && bytes[bytes.len() - 1] >= 0x80;
    bytes.iter().rev().fold(-i64::from(negative), |value, &byte| value << 8 | i64::from(byte))
}

/// A decimal's value from the bytes of its two's complement digits, highest first.
pub(super) fn decimal(mut bytes: impl Iterator<Item = u8>, scale: i32) -> f64 {
    let highest = bytes.next().map_or(0, |byte| i128::from(byte as i8));
    let (digits, dropped) = bytes.fold((highest, 0), |(digits, dropped), byte| match digits.checked_mul(256) {
        Some(shifted) => (shifted | i128::from(byte), dropped),
        None => (digits, dropped + 8),
    });
    scaled(digits as f64 * 2f64.powi(dropped), scale)
}

/// `digits` over ten to the power of `scale`. Dividing rounds 14.20 to the float that "14.2" gives.
pub(super) fn scaled(digits: f64, scale: i32) -> f64 {
    if scale < 0 { digits * 10f64.powi(scale.saturating_neg()) } else { digits / 10f64.powi(scale) }
}

/// Converts packed values to a type that [`common`] gave for theirs.
pub(super) fn widen(values: &[u8], from: DType, out: &mut [u8], to: DType) -> Decoded<()> {
    if is_whole(to) {
        for (value, out) in values.chunks_exact(from.size()).zip(out.chunks_exact_mut(to.size())) {
            let value = if from == Bool { i64::from(value[0] != 0) } else { integer(value, from) };
            out.copy_from_slice(&value.to_le_bytes()[..to.size()]);
        }
        return Ok(());
    }
    const STEP: usize = 1024;
    let row = Rows::from_bytes(values, from, 1, values.len() / from.size())?;
    let (mut reals, part) = ([0.0; 2 * STEP], to.size() / to.parts());
    // A real number fills every other part of a complex one.
    let stride = part * to.parts() / from.parts();
    if stride > part {
        out.fill(0);
    }
    for (step, out) in out.chunks_mut(STEP * to.size()).enumerate() {
        let reals = &mut reals[..out.len() / stride];
        row.read(0, step * STEP, reals);
        let places = out.chunks_exact_mut(stride).zip(&*reals);
        match (to, part) {
            (Float16, _) => places.for_each(|(out, &x)| out.copy_from_slice(&f16::from_f64(x).to_le_bytes())),
            (BFloat16, _) => places.for_each(|(out, &x)| out.copy_from_slice(&bf16::from_f64(x).to_le_bytes())),
            (_, 4) => places.for_each(|(out, &x)| out[..4].copy_from_slice(&(x as f32).to_le_bytes())),
            _ => places.for_each(|(out, &x)| out[..8].copy_from_slice(&x.to_le_bytes())),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_of_any_length_keep_sign_and_size() {
        assert_eq!(decimal((-1420i32).to_be_bytes().into_iter(), 2), -14.2);
        assert_eq!(decimal([0xff; 32].into_iter(), -3), -1000.0);
        assert_eq!(decimal([1].into_iter().chain([0; 25]), 0), 2f64.powi(200));
    }
}
