//! One pass over a text file, which finds its header, its rows and what each column holds.

use std::collections::VecDeque;

use csv::ByteRecord;

use super::cell::Cell;
use super::dialect::Layout;
use super::header::is_header;
use super::records::{Dialect, Records};
use super::sample::{HEAD_BYTES, MOST_LINES};
use super::tally::Tally;
use super::text::Text;
use super::words::{MEANS, TOTALS, is_marked};
use crate::base::error::option;
use crate::base::interrupt;
use crate::readers::ReadOptions;
use crate::readers::fault::{Decoded, refuse};
use crate::readers::limits::CHUNK_BYTES;

/// How many of the last rows may be summaries, as a total, a mean and a deviation are.
const LAST_ROWS: usize = 4;

pub(super) struct Survey {
    /// The cells of the header, if there is one.
    pub header: Option<Vec<String>>,
    /// Their records are numbered as rows.
    pub tallies: Vec<Tally>,
    pub rows: usize,
    /// The first row of each block, and its offset.
    pub starts: Vec<(usize, usize)>,
}

pub(super) fn survey(text: &Text, layout: Layout, options: &ReadOptions) -> Decoded<Survey> {
    let Layout { dialect, top, header } = layout;
    let (mut records, mut leading) = (Records::new(text.bytes_from(top)?, top, dialect), 0);
    loop {
        match records.advance()? {
            false => return refuse!("there are no rows"),
            true if records.is_empty_row() => leading += 1,
            true => break,
        }
    }
    let (first, second_offset) = (header.unwrap_or_else(|| records.cells.clone()), records.offset());
    let names: Vec<_> = first.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
    let mut tallies = vec![Tally::default(); first.len()];

    // Until the header is known, records count from 0 at the first one.
    let (mut count, mut filled, mut starts) = (1, 1, Vec::new());
    let (mut offset, mut block_bytes, mut is_ragged) = (second_offset, 0, false);
    let (mut next, mut last) = (Vec::new(), VecDeque::from(vec![(0, ByteRecord::new()); LAST_ROWS]));
    while records.advance()? {
        if block_bytes >= CHUNK_BYTES {
            // A few compressed bytes may hold many blocks.
            interrupt::check()?;
            starts.extend(text.is_seekable().then_some((count, offset)));
            block_bytes = 0;
        }
        if !records.is_empty_row() {
            is_ragged = records.cells.len() != first.len();
            if is_ragged {
                break;
            }
            for (tally, cell) in tallies.iter_mut().zip(&records.cells) {
                tally.add(count, cell, dialect.decimal);
            }
            check_quotes(&records.cells, dialect)?;
            if next.len() < MOST_LINES && offset - second_offset < HEAD_BYTES {
                next.push(records.cells.clone());
            }
            filled = count + 1;
            last.rotate_right(1);
            last[0].0 = count;
            std::mem::swap(&mut last[0].1, &mut records.cells);
        }
        block_bytes += (records.offset() - offset).max(8 * first.len());
        (count, offset) = (count + 1, records.offset());
    }

    let judged = options.header.map_or_else(|| is_header(&names, &next, &tallies, dialect.decimal, options), Ok);
    let has_header = matches!(judged, Ok(true));
    // The row of record `n`. Empty rows above a header are padding; above data, they are data.
    let row = |record: usize| if has_header { record - 1 } else { record + leading };
    if is_ragged {
        return ragged(row(count), &records.cells, &first, dialect);
    }
    judged?;
    for (tally, cell) in tallies.iter_mut().zip(&first) {
        if !has_header {
            tally.add(0, cell, dialect.decimal);
        }
        tally.renumber(row);
    }
    if let Some((record, kind)) = find_summary(&last, &tallies, dialect.decimal) {
        return refuse!("row {} is the {kind} of the rows above it: delete it", row(record));
    }
    // Spreadsheets leave rows of bare delimiters at the end; with `fill_zero` those are rows of nulls.
    let rows = row(if options.fills_zero() { count } else { filled });
    let later = starts.into_iter().map(|(record, offset)| (row(record), offset));
    let starts =
        [(0, if has_header { second_offset } else { top })].into_iter().chain(later.filter(|&(row, _)| row < rows));
    Ok(Survey { header: has_header.then_some(names), tallies, rows, starts: starts.collect() })
}

fn ragged<T>(row: usize, cells: &ByteRecord, first: &ByteRecord, dialect: Dialect) -> Decoded<T> {
    let line = |cells: &ByteRecord| {
        let start = cells.iter().take(40).collect::<Vec<_>>().join(&dialect.delimiter);
        format!("'{:.40}'", String::from_utf8_lossy(&start))
    };
    let (len, width) = (cells.len(), first.len());
    let mut hint = String::new();
    if row < 8 && first.iter().any(|cell| Cell::parse(cell, dialect.decimal) == Cell::Word) {
        // R's write.table and a printed data frame have no name above the index.
        if row == 0 && width > 1 && len == width + 1 {
            hint +=
                &format!("; if rows begin with an index, pass {} and {}", option("skip_rows"), option("columns=[...]"));
        }
        hint += &format!("; if {} is a title, pass {}", line(first), option("skip_rows"));
    }
    if dialect.delimiter == b',' && len + width == 3 {
        hint += &format!("; if each line is one number, pass {}", option("decimal=','"));
    } else if dialect.is_aligned && len < width {
        hint += &format!("; if two spaces enclose a missing value, pass {}", option("delimiter=' '"));
    } else if row < 8 {
        hint +=
            &format!("; if cells are not parted by {:?}, pass {}", char::from(dialect.delimiter), option("delimiter"));
    }
    refuse!(
        "row {row} has {len} cells ({}), but the first line has {width}: rows must be equally long{hint}",
        line(cells)
    )
}

/// Refuses a cell that has swallowed the rows after it.
fn check_quotes(record: &ByteRecord, dialect: Dialect) -> Decoded<()> {
    if record.len() < 2 || !record.as_slice().contains(&b'\n') {
        return Ok(());
    }
    let is_row = |line: &[u8]| {
        let cells = || line.split(|&byte| byte == dialect.delimiter);
        cells().count() == record.len() && cells().any(|cell| Cell::parse(cell, dialect.decimal).is_number())
    };
    match record.iter().find(|cell| cell.split(|&byte| byte == b'\n').skip(1).any(is_row)) {
        Some(cell) => refuse!("a quote is left open before {:?}", String::from_utf8_lossy(&cell[..cell.len().min(40)])),
        None => Ok(()),
    }
}

/// A record among the `last`, which go upward, that calls itself the total or the mean of those above it, and is.
fn find_summary(last: &VecDeque<(usize, ByteRecord)>, tallies: &[Tally], decimal: u8) -> Option<(usize, &'static str)> {
    let mut above: Vec<_> = tallies.iter().map(|tally| (tally.sum, tally.integers + tally.reals)).collect();
    last.iter().find_map(|(record, cells)| {
        let (mut numbers, mut sums, mut means) = (0, 0, 0);
        for (cell, (sum, count)) in cells.iter().zip(&mut above) {
            let Some(value) = Cell::parse(cell, decimal).value() else { continue };
            (*sum, *count, numbers) = (*sum - value, *count - 1, numbers + 1);
            // Spreadsheets save numbers as they are shown, rounded.
            let places = cell.trim_ascii().iter().rev().position(|&byte| byte == decimal).unwrap_or(0);
            let (slack, rounding) = (1e-3 * value.abs(), 0.501 * 0.1f64.powi(places as i32));
            sums += usize::from(*count > 1 && (*sum - value).abs() < slack);
            means += usize::from(*count > 1 && (*sum / *count as f64 - value).abs() < slack.max(rounding));
        }
        // "average" is also a grade, and any row may be near the mean in a few columns.
        let is_mean = |(cell, tally): (_, &Tally)| tally.means == 1 && is_marked(cell, MEANS);
        if sums > 0 && cells.iter().any(|cell| is_marked(cell, TOTALS)) {
            Some((*record, "total"))
        } else {
            (means > 0 && 2 * means >= numbers && cells.iter().zip(tallies).any(is_mean)).then_some((*record, "mean"))
        }
    })
}
