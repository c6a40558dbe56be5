//! One pass over a text file, which finds its header, its rows and what each column holds.

use csv::ByteRecord;

use super::cell::{Cell, is_dressed_number};
use super::records::Text;
use super::tally::Tally;
use crate::base::error::option;
use crate::readers::ReadOptions;
use crate::readers::fault::{Decoded, refuse};
use crate::readers::limits::{CHUNK_BYTES, at_most};

const MAX_COLUMNS: usize = 1 << 20;

pub(super) struct Survey {
    /// The cells of the header, if there is one.
    pub header: Option<Vec<String>>,
    /// Their records are numbered as rows.
    pub tallies: Vec<Tally>,
    pub rows: usize,
    /// The first row of each block, and its offset.
    pub starts: Vec<(usize, usize)>,
}

pub(super) fn survey(text: &Text, options: &ReadOptions) -> Decoded<Survey> {
    let top = text.after_lines(options.skip_rows)?;
    let (mut records, mut leading) = (text.records_from(top)?, 0);
    loop {
        match records.advance()? {
            false => return refuse!("there are no rows"),
            true if records.is_empty_row() => leading += 1,
            true => break,
        }
    }
    let (first, second_offset) = (records.cells.clone(), records.offset());
    let names: Vec<_> = first.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
    let mut tallies = vec![Tally::default(); at_most(first.len(), MAX_COLUMNS, "columns")?];

    // Until the header is known, records count from 0 at the first one.
    let (mut count, mut filled, mut starts) = (1, 1, Vec::new());
    let (mut offset, mut block_bytes, mut ragged) = (second_offset, 0, None);
    let (mut last, mut found) = (ByteRecord::new(), records.advance()?);
    if options.delimiter.is_none() {
        check_delimiter(&first, if found { &records.cells } else { &first }, text)?;
    }
    while found {
        if block_bytes >= CHUNK_BYTES && !text.is_utf16 {
            starts.push((count, offset));
            block_bytes = 0;
        }
        if !records.is_empty_row() {
            if records.cells.len() != first.len() {
                ragged = Some(records.cells.len());
                break;
            }
            for (tally, cell) in tallies.iter_mut().zip(&records.cells) {
                tally.add(count, cell, text.decimal);
            }
            check_quotes(&records.cells, text)?;
            filled = count + 1;
            std::mem::swap(&mut last, &mut records.cells);
        }
        block_bytes += (records.offset() - offset).max(8 * first.len());
        (count, offset, found) = (count + 1, records.offset(), records.advance()?);
    }

    let has_header = options.header.map_or_else(|| is_header(&names, &tallies, text.decimal, options), Ok);
    // The row of record `n`. Empty rows above a header are padding; above data, they are data.
    let row = |record: usize, has_header: bool| if has_header { record - 1 } else { record + leading };
    if let Some(len) = ragged {
        let (row, width) = (row(count, has_header.unwrap_or(false)), first.len());
        let hint = if count <= 8 && len > width {
            let [skip, delimiter, decimal] = ["skip_rows", "delimiter", "decimal"].map(option);
            let title = &names[0];
            format!(
                "; if '{title:.60}' is a title, pass {skip}, and if commas are decimal marks, {delimiter} and {decimal}"
            )
        } else {
            String::new()
        };
        return refuse!("row {row} has {len} cells, but the first line has {width}: rows must be equally long{hint}");
    }
    let has_header = has_header?;
    for (tally, cell) in tallies.iter_mut().zip(&first) {
        if !has_header {
            tally.add(0, cell, text.decimal);
        }
        tally.renumber(|record| row(record, has_header));
    }
    if is_total(&last, &tallies, text.decimal) {
        return refuse!("row {} is the total of the rows above it: delete it", row(filled - 1, has_header));
    }
    // Spreadsheets leave rows of bare delimiters at the end; with `fill_zero` those are rows of nulls.
    let rows = row(if options.fills_zero() { count } else { filled }, has_header);
    let later = starts.into_iter().map(|(record, offset)| (row(record, has_header), offset));
    let starts =
        [(0, if has_header { second_offset } else { top })].into_iter().chain(later.filter(|&(row, _)| row < rows));
    Ok(Survey { header: has_header.then_some(names), tallies, rows, starts: starts.collect() })
}

/// Refuses a file whose first two lines are parted alike by a delimiter that is not the one in use.
fn check_delimiter(first: &ByteRecord, second: &ByteRecord, text: &Text) -> Decoded<()> {
    let Text { delimiter: in_use, decimal, .. } = *text;
    for delimiter in [b';', b'\t', b'|', b',', b' '] {
        let count = |record: &ByteRecord| -> usize {
            // Blanks around the delimiter in use are only padding.
            let cells = record.iter().map(|cell| if record.len() > 1 { cell.trim_ascii() } else { cell });
            cells.flatten().filter(|&&byte| byte == delimiter).count()
        };
        let plausible = match delimiter {
            b',' | b' ' => {
                let all_numbers =
                    || second[0].split(|&byte| byte == delimiter).all(|cell| Cell::parse(cell, b'.').is_number());
                first.len() == 1 && second.len() == 1 && all_numbers() && (delimiter != b',' || decimal == b'.')
            }
            _ => delimiter != in_use,
        };
        let declared = first.as_slice().strip_prefix(b"sep=") == Some(&[delimiter]);
        if declared || plausible && count(first) > 0 && count(first) == count(second) {
            let [other, in_use] = [delimiter, in_use].map(|byte| option(format!("delimiter={:?}", char::from(byte))));
            let also = if declared { format!(" and {}", option("skip_rows=1")) } else { String::new() };
            let (delimiter, comma) = (char::from(delimiter), option("decimal=','"));
            return refuse!(
                "cells seem to be parted by {delimiter:?}: pass {other}{also}, with {comma} \
                 for numbers like 1,5 (or {in_use} if that is right)"
            );
        }
    }
    Ok(())
}

/// Refuses a cell that has swallowed the rows after it.
fn check_quotes(record: &ByteRecord, text: &Text) -> Decoded<()> {
    if record.len() < 2 || !record.as_slice().contains(&b'\n') {
        return Ok(());
    }
    let is_row = |line: &[u8]| {
        let cells = || line.split(|&byte| byte == text.delimiter);
        cells().count() == record.len() && cells().any(|cell| Cell::parse(cell, text.decimal).is_number())
    };
    match record.iter().find(|cell| cell.split(|&byte| byte == b'\n').skip(1).any(is_row)) {
        Some(cell) => refuse!("a quote is left open before {:?}", String::from_utf8_lossy(&cell[..cell.len().min(40)])),
        None => Ok(()),
    }
}

/// Whether the last record calls itself a total, and one of its numbers is the sum of those above.
fn is_total(last: &ByteRecord, tallies: &[Tally], decimal: u8) -> bool {
    let says_so = |cell: &[u8]| {
        let word = String::from_utf8_lossy(cell).trim().to_lowercase();
        matches!(word.trim_end_matches([':', 's']), "total" | "grand total" | "sum")
    };
    let adds_up = |(cell, tally): (&[u8], &Tally)| {
        let value = match Cell::parse(cell, decimal) {
            Cell::Integer(value) => value as f64,
            Cell::Real(value) => value,
            _ => return false,
        };
        // The tally includes this cell, and spreadsheets save numbers as they are shown, rounded.
        tally.integers + tally.reals > 2 && (tally.sum - 2.0 * value).abs() < 1e-3 * value.abs()
    };
    last.iter().any(says_so) && last.iter().zip(tallies).any(adds_up)
}

/// Whether the first record names the columns, judged by how it differs from those below it.
fn is_header(names: &[String], below: &[Tally], decimal: u8, options: &ReadOptions) -> Decoded<bool> {
    let cells: Vec<_> = names.iter().map(|name| Cell::parse(name.as_bytes(), decimal)).collect();
    let is_name = |at: usize| cells[at] == Cell::Word && !is_dressed_number(&names[at]);
    let asked_for =
        |name: &String| options.label.iter().chain(options.columns.iter().flatten()).any(|asked| asked == name);
    let numbers: Vec<_> = (0..cells.len()).filter(|&at| cells[at].is_number()).collect();
    if numbers.is_empty() || (0..cells.len()).any(|at| is_name(at) && asked_for(&names[at])) {
        return Ok((0..cells.len()).any(is_name));
    }
    let named_numbers = (0..cells.len()).find(|&at| is_name(at) && !below[at].is_text() && !below[at].is_empty());
    // pandas numbers the columns of a bare array from 0.
    let counts = numbers.iter().enumerate().all(|(count, &at)| names[at] == count.to_string());
    let over_reals = numbers.iter().all(|&at| below[at].reals > 0);
    let remedy =
        format!("pass {} if it names the columns, or {} if it is data", option("header=True"), option("header=False"));
    match named_numbers {
        _ if counts && numbers.len() > 1 && (over_reals || named_numbers.is_some()) => Ok(true),
        _ if counts && names[0].is_empty() && numbers[0] == 1 && below[0].reals == 0 => Ok(true),
        Some(at) => refuse!("the first row holds numbers and the word '{:.60}': {remedy}", names[at]),
        None if counts && (numbers.len() > 1 || cells.len() == 1 && over_reals) && !below[numbers[0]].is_empty() => {
            refuse!("the first row counts from 0, as pandas' default column names do: {remedy}")
        }
        None if is_scale(&numbers, &cells, below) => {
            refuse!("the first row rises in even steps, as a header of years or wavelengths does: {remedy}")
        }
        None => Ok(false),
    }
}

/// Whether the first record's `numbers` are whole and rise evenly, above columns of fractions.
fn is_scale(numbers: &[usize], first: &[Cell], below: &[Tally]) -> bool {
    let step = |pair: &[usize]| match (first[pair[0]], first[pair[1]]) {
        (Cell::Integer(a), Cell::Integer(b)) => b.checked_sub(a).filter(|&step| step > 0),
        _ => None,
    };
    let mut steps = numbers.windows(2).map(step);
    // Any two numbers are an even step apart, so that tells nothing unless it is 1.
    steps.next().flatten().is_some_and(|size| (numbers.len() > 2 || size == 1) && steps.all(|step| step == Some(size)))
        && numbers.iter().all(|&at| below[at].reals > below[at].integers.max(1))
}
