//! A text file's delimiter, decimal mark and title: those under which its first lines are a table of numbers.

use std::ops::Range;

use csv::ByteRecord;

use super::cell::{Cell, is_dressed_number, is_grouped};
use super::records::{Dialect, Text};
use crate::base::error::option;
use crate::readers::ReadOptions;
use crate::readers::fault::{Decoded, refuse};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// Sets the dialect of `text`, and returns the offset of its table, below any title. Where no delimiter gives a
/// table, the usual one stays, so that reading with it reports what is wrong.
pub(super) fn infer(text: &mut Text, options: &ReadOptions) -> Decoded<usize> {
    let mut top = text.after_lines(options.skip_rows)?;
    let (mut head, mut is_given) = (text.head(top)?, options.delimiter.is_some());
    if let [b's', b'e', b'p', b'=', declared, b'\r' | b'\n', ..] = head[..] {
        text.dialect.delimiter = options.delimiter.map_or(declared, |given| given as u8);
        (top, is_given) = (top + head.drain(..5).len(), true);
    }
    let usual = text.dialect;
    let others = DELIMITERS.into_iter().chain([b' ']);
    let others = others.filter(|&other| !is_given && other != usual.delimiter && other != usual.decimal);
    let others = others.map(|delimiter| Dialect { delimiter, is_aligned: delimiter == b' ', ..usual });
    let mut tables = Vec::from_iter(Table::find(&split(&head, usual)?, usual));
    if tables.is_empty() && is_libsvm(&head) {
        return refuse!("this is libsvm text: read it with sklearn.datasets.load_svmlight_file");
    }
    tables.extend(
        others.filter_map(|dialect| Table::find(&split(&head, dialect).ok()?, dialect)).filter(Table::is_split),
    );

    // Prefer a table of numbers alone, then one with no delimiter left in a cell,
    // then the usual one if it has the most numbers.
    let pure = tables.iter().find(|table| table.is_split() && table.cells().all(|cell| !is_word(cell)));
    let best = pure.or(tables.iter().find(|table| !table.cells().any(holds_delimiter)));
    let is_richest = |one: &Table| tables[1..].iter().all(|other| one.numbers() > other.numbers());
    let table = match (best, &tables[..]) {
        (_, []) => return Ok(top),
        (Some(table), _) | (_, [table]) => table,
        (_, [one, ..]) if one.dialect == usual && is_richest(one) => one,
        (_, [one, other, ..]) => {
            return refuse!("the lines can be split in two ways: pass {} or {}", one.option(), other.option());
        }
    };
    if let Some(doubt) = table.doubt().filter(|_| table.dialect != usual) {
        return refuse!("{doubt}; if not, pass {}", table.option());
    }
    text.dialect = Dialect { decimal: table.decimal(), ..table.dialect };
    Ok(top + table.top)
}

/// A line's offsets and its cells.
type Line = (Range<usize>, ByteRecord);

fn split(head: &[u8], dialect: Dialect) -> Decoded<Vec<Line>> {
    let (mut records, mut lines) = (Text::from_utf8(head.to_vec(), dialect).records_from(0)?, Vec::new());
    while let (start, true) = (records.offset(), records.advance()?) {
        lines.extend((!records.is_empty_row()).then(|| (start..records.offset(), records.cells.clone())));
    }
    Ok(lines)
}

/// Whether the first line that is no comment is a label, and then pairs like `3:0.5`.
fn is_libsvm(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    let mut lines = text.lines().filter_map(|line| line.split('#').next()?.trim().split_once([' ', '\t']));
    let is_pair = |pair: &str| pair.split_once(':').is_some_and(|(_, value)| value.parse::<f64>().is_ok());
    lines.next().is_some_and(|(label, pairs)| label.parse::<f64>().is_ok() && pairs.split_whitespace().all(is_pair))
}

fn either_mark(cell: &[u8]) -> Cell {
    Cell::parse(cell, if cell.contains(&b',') { b',' } else { b'.' })
}

fn is_word(cell: &[u8]) -> bool {
    either_mark(cell) == Cell::Word
}

/// Formatted numbers like `1.234,5` count too, or another delimiter would win by cutting them in two.
fn is_numeric(cell: &[u8]) -> bool {
    either_mark(cell).is_number() || cell.len() < 40 && is_dressed_number(&String::from_utf8_lossy(cell))
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

fn holds_delimiter(cell: &[u8]) -> bool {
    cell.trim_ascii().iter().any(|byte| DELIMITERS.contains(byte))
}

/// The first lines of a file, as one dialect splits them.
struct Table {
    dialect: Dialect,
    /// The offset of the header, or of the first row if there is none.
    top: usize,
    /// From the first one that has a number.
    rows: Vec<ByteRecord>,
}

impl Table {
    /// `None` unless most lines are equally long and hold numbers, with at most a title and a header above them.
    fn find(lines: &[Line], dialect: Dialect) -> Option<Self> {
        let has_number = |line: &ByteRecord| line.iter().any(is_numeric);
        let widths: Vec<_> = lines.iter().filter(|(_, line)| has_number(line)).map(|(_, line)| line.len()).collect();
        let width = *widths.iter().max_by_key(|&width| widths.iter().filter(|&other| other == width).count())?;
        let first = lines.iter().position(|(_, line)| line.len() == width && has_number(line))?;
        let (above, rows) = lines.split_at(first);
        let rows: Vec<_> = rows.iter().map(|(_, row)| row.clone()).collect();

        let filled = |line: &ByteRecord| line.iter().filter(|cell| !is_blank(cell)).count();
        let is_comment = |line: &ByteRecord| line[0].starts_with(b"#");
        // A line that begins with a blank cell may be the true header, above an index and a row of units.
        let is_title = |line: &ByteRecord, header: &ByteRecord| {
            is_comment(line) || !has_number(line) && !is_blank(&line[0]) && filled(line) < filled(header)
        };
        let top = match above {
            [titles @ .., (place, header)]
                if names(header, &rows[0]) && titles.iter().all(|(_, line)| is_title(line, header)) =>
            {
                place.start
            }
            // Only the whole file shows whether a line of this width is a header or a row.
            _ if above.iter().all(|(_, line)| line.len() == width) => 0,
            [.., (place, _)] if above.iter().all(|(_, line)| is_comment(line)) => place.end,
            _ => return None,
        };
        (2 * rows.iter().filter(|row| row.len() == width).count() >= rows.len()).then_some(Self { dialect, top, rows })
    }

    fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.iter().flatten()
    }

    fn numbers(&self) -> usize {
        self.cells().filter(|cell| is_numeric(cell)).count()
    }

    fn option(&self) -> String {
        option(format!("delimiter={:?}", char::from(self.dialect.delimiter)))
    }

    /// Whether there are several columns. Spaces count only where no other delimiter is left in the text.
    fn is_split(&self) -> bool {
        let is_unsplit = |cell| holds_delimiter(cell) && is_word(cell);
        self.rows[0].len() > 1 && !(self.dialect.is_aligned && self.cells().any(is_unsplit))
    }

    /// The cells that are fractions only with this decimal mark.
    fn fractions(&self, mark: u8) -> impl Iterator<Item = &[u8]> {
        self.cells().filter(move |cell| cell.contains(&mark) && Cell::parse(cell, mark).is_number())
    }

    /// A comma is the decimal mark if no number has a point, and one has a comma that cannot separate thousands.
    fn decimal(&self) -> u8 {
        let is_comma = self.dialect.delimiter != b','
            && self.rows[0].len() > 1
            && self.fractions(b'.').next().is_none()
            && self.fractions(b',').any(|cell| !is_grouped(cell, b','));
        if is_comma { b',' } else { self.dialect.decimal }
    }

    /// Another meaning that the same lines could have.
    fn doubt(&self) -> Option<String> {
        let Dialect { delimiter, decimal, .. } = self.dialect;
        let mut lines = self.rows.iter().map(|row| row.iter().collect::<Vec<_>>().join(&delimiter));
        let thousands = || "if numbers have thousands separators, save them without".into();
        match delimiter {
            b',' if lines.all(|line| either_mark(&line).is_number()) => {
                Some(format!("if each line is one number, pass {}", option("decimal=','")))
            }
            b' ' if lines.all(|line| is_grouped(&line, b' ')) => Some(thousands()),
            b';' if decimal == b'.' => self.fractions(b'.').map(|cell| is_grouped(cell, b'.')).min()?.then(thousands),
            _ => None,
        }
    }
}

/// Whether `header` has a word for each column of `row`, except for an index before them and a closing delimiter.
fn names(header: &ByteRecord, row: &ByteRecord) -> bool {
    let pairs = || header.iter().zip(row).skip_while(|(name, _)| is_blank(name));
    header.len() >= row.len()
        && header.iter().skip(row.len()).all(is_blank)
        && pairs().all(|(name, cell)| is_word(name) || is_blank(name) && is_blank(cell))
        && pairs().any(|(_, cell)| either_mark(cell).is_number())
}
