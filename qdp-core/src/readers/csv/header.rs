//! Whether the first record of a text file names the columns.

use csv::ByteRecord;

use super::cell::Cell;
use super::tally::Tally;
use super::words::{is_dressed_number, is_vector};
use crate::base::error::option;
use crate::readers::ReadOptions;
use crate::readers::fault::{Decoded, refuse};

/// Judges the first record by how it differs from the `next` few, and from all that lie `below` it.
pub(super) fn is_header(
    names: &[String],
    next: &[ByteRecord],
    below: &[Tally],
    decimal: u8,
    options: &ReadOptions,
) -> Decoded<bool> {
    let cells: Vec<_> = names.iter().map(|name| Cell::parse(name.as_bytes(), decimal)).collect();
    let is_plain = |at: usize| !below[at].is_empty() && below[at].stray().is_none();
    let is_name = |at: usize| {
        cells[at] == Cell::Word && !is_dressed_number(&names[at]) && (is_plain(at) || !is_vector(&names[at]))
    };
    let asked_for =
        |name: &String| options.label.iter().chain(options.columns.iter().flatten()).any(|asked| asked == name);
    if (0..cells.len()).any(|at| is_name(at) && asked_for(&names[at])) {
        return Ok(true);
    }
    let numbers: Vec<_> = (0..cells.len()).filter(|&at| cells[at].is_number()).collect();
    let numeric: Vec<_> = (0..cells.len()).filter(|&at| !below[at].is_text() && !below[at].is_empty()).collect();
    // pandas numbers the columns of a bare array from 0.
    let counts = !numbers.is_empty() && numbers.iter().enumerate().all(|(count, &at)| names[at] == count.to_string());
    let doubt = match numeric.iter().find(|&&at| is_name(at)) {
        _ if counts && names[0].is_empty() && numbers[0] == 1 && below[0].reals == 0 => return Ok(true),
        Some(_) if numbers.is_empty() || counts && numbers.len() > 1 => return Ok(true),
        Some(&at) => &format!("holds numbers and the word '{:.60}'", names[at]),
        None if numbers.is_empty() && (0..cells.len()).any(is_name) => match numeric[..] {
            [] => return Ok(true),
            _ => &format!("has words, but none above numbers (if it is a title, pass {})", option("skip_rows")),
        },
        None if counts && (numbers.len() > 1 || cells.len() == 1 && below[0].reals > 0) && !numeric.is_empty() => {
            "counts from 0, as pandas' default column names do"
        }
        None if is_scale(&cells, next, below, decimal) => {
            "runs in order or in even steps unlike the others, as a header of years or wavelengths does"
        }
        None => return Ok(false),
    };
    let (names, data) = (option("header=True"), option("header=False"));
    refuse!("the first row {doubt}: pass {names} if it names the columns, or {data} if it is data")
}

/// Whether the first record's numbers run in order, and stand out from the rows below: by their even steps, by being
/// years or round numbers, or by their size.
fn is_scale(cells: &[Cell], next: &[ByteRecord], below: &[Tally], decimal: u8) -> bool {
    let (columns, first): (Vec<_>, Vec<_>) = (0..cells.len()).filter_map(|at| Some((at, cells[at].value()?))).unzip();
    if first.len() < 2 || !(first.is_sorted_by(|a, b| a < b) || first.is_sorted_by(|a, b| a > b)) || next.is_empty() {
        return false;
    }
    let values = |row: &ByteRecord| -> Vec<_> {
        columns.iter().map(|&at| Cell::parse(&row[at], decimal).value().unwrap_or(f64::NAN)).collect()
    };
    let rows: Vec<_> = next.iter().map(values).collect();
    let all = |holds: fn(f64, f64) -> bool| {
        rows.iter().all(|row| first.iter().zip(row).all(|(a, b)| b.is_nan() || holds(a.abs(), b.abs())))
    };
    let is_whole = columns.iter().all(|&at| matches!(cells[at], Cell::Integer(_)));
    let is_over_fractions = is_whole && columns.iter().all(|&at| below[at].reals > below[at].integers.max(1));
    let are_years = |row: &[f64]| row.iter().all(|year| (1900.0..=2100.0).contains(year));
    if is_whole && are_years(&first) && 2 * rows.iter().filter(|row| are_years(row)).count() < rows.len() {
        return true;
    }
    if let [a, b] = first[..] {
        // Any two numbers are in order, and an even step apart.
        return b - a == 1.0 && is_over_fractions || is_whole && all(|first, other| first > 10.0 * other);
    }
    // Among small whole numbers, some rows have even steps by chance.
    let even = rows.iter().filter(|row| has_even_steps(row)).count();
    let is_within =
        |at: usize| rows.iter().any(|row| row[at] <= first[at]) && rows.iter().any(|row| row[at] >= first[at]);
    let is_rare = even == 0 || 2 * even < rows.len() && (first[..2] == [1.0, 2.0] || !(0..first.len()).all(is_within));
    // A series may start from round values, but then its time is 0.
    let is_rounder = rows.len() > 4 && first[0] != 0.0 && rows.iter().all(|row| last_place(row) < last_place(&first));
    has_even_steps(&first) && (is_rare || is_over_fractions)
        || is_rounder
        || all(|first, other| first > 10.0 * other)
        || all(|first, other| 10.0 * first < other)
}

/// The power of ten of the finest digit that any of the values needs: 1 for 450 and 600, and -2 for 0.25.
fn last_place(values: &[f64]) -> Option<i32> {
    let place = |value: &f64| {
        let text = format!("{value:e}");
        let (digits, exponent) = text.split_once('e')?;
        Some(exponent.parse::<i32>().ok()? - digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32))
    };
    values.iter().filter_map(place).min()
}

/// The more steps there are, the less is their order chance, and the more may they differ, as rounded ones do.
fn has_even_steps(values: &[f64]) -> bool {
    let step = (values[values.len() - 1] - values[0]) / (values.len() - 1) as f64;
    let slack = ((values.len() - 3) as f64 / 6.0).powi(2) + 1e-6;
    values.windows(2).map(|pair| (pair[1] - pair[0]) / step).all(|ratio| ratio > 0.0 && (ratio - 1.0).abs() < slack)
}
