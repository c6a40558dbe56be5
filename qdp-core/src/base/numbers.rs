//! Numbers as messages and listings show them.

/// So many significant digits, without trailing zeros, as C's `%g` writes them.
pub(crate) fn significant(value: f64, digits: usize) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let scientific = format!("{value:.*e}", digits - 1);
    match scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>())) {
        Some((_, Ok(exponent))) if (-4..digits as i32).contains(&exponent) => {
            trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize))
        }
        Some((mantissa, Ok(exponent))) => format!("{}e{exponent:+03}", trimmed(mantissa)),
        _ => scientific.to_ascii_lowercase(),
    }
}

/// A whole number with commas between its thousands.
pub(crate) fn with_commas(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", with_commas(number / 1000), number % 1000) }
}

/// A count and its noun, which is given in the singular and the plural.
pub(crate) fn counted(count: usize, [one, many]: [&str; 2]) -> String {
    format!("{} {}", with_commas(count), if count == 1 { one } else { many })
}

/// A size in the largest binary unit that it has one of.
pub(crate) fn in_binary_units(bytes: f64) -> String {
    const UNITS: [&str; 7] = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = ((bytes.max(1.0).log2() / 10.0) as usize).min(UNITS.len() - 1);
    let size = bytes / 1024f64.powi(power as i32);
    format!("{} {}", significant(size, if size < 999.5 { 3 } else { 4 }), UNITS[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_c_and_people_write_them() {
        let values = [0.0, -0.5, std::f64::consts::PI, 1200.0, 9999.6, 0.00012345, 1e-5, f64::NAN];
        let expected = ["0", "-0.5", "3.142", "1200", "1e+04", "0.0001234", "1e-05", "nan"];
        assert_eq!(values.map(|value| significant(value, 4)), expected);
        assert_eq!([999, 1_000_020].map(with_commas), ["999", "1,000,020"]);
        assert_eq!(
            [0.0, 1023.0, 1536.0, 67_108_864.0].map(in_binary_units),
            ["0 bytes", "1023 bytes", "1.5 KiB", "64 MiB"]
        );
    }
}
