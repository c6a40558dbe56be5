//! A text file's delimiter and decimal mark: those under which its first lines are a table of numbers.

use std::sync::Arc;

use csv::ByteRecord;

use super::cell::{Cell, other_mark, without_separators};
use super::records::Dialect;
use super::sample::{HEAD_BYTES, Kind, Sample, is_blank, kind, split};
use super::text::Text;
use crate::base::error::option;
use crate::readers::ReadOptions;
use crate::readers::fault::{Decoded, refuse};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A delimiter that text does not hold.
const UNSPLIT: u8 = 0;

/// How a file is split, and where its table begins.
#[derive(Clone)]
pub(super) struct Layout {
    pub dialect: Dialect,
    pub top: usize,
    /// What stands in for the first record, which may have a cell more or fewer than the rows.
    pub header: Option<ByteRecord>,
}

/// Where no delimiter gives a table, the usual one is taken, so that reading with it reports what is wrong.
pub(super) fn infer(text: &Text, options: &ReadOptions) -> Decoded<Layout> {
    let mut start = text.after_lines(options.skip_rows)?;
    let (mut bytes, mut given) = (text.read(start, HEAD_BYTES)?, options.delimiter.map(|given| given as u8));
    // Excel's way to declare a delimiter.
    if let [b's', b'e', b'p', b'=', declared, b'\r' | b'\n', ..] | [b'"', b's', b'e', b'p', b'=', declared, b'"', ..] =
        bytes[..]
    {
        start += if bytes[0] == b'"' { 7 } else { 5 };
        (bytes, given) = (text.read(start, HEAD_BYTES)?, given.or(Some(declared)));
    }
    let head = Head { bytes: bytes.into(), usual: text.usual_delimiter, options };
    if options.columns.is_none() && given.or(head.usual) != Some(b'\t') && is_libsvm(&head.bytes) {
        return refuse!("this is libsvm text: read it with sklearn.datasets.load_svmlight_file");
    }
    let plain = head.dialect(given.or(head.usual).unwrap_or(b','));
    let chosen = match given {
        Some(_) => None,
        None => head.grouped_column().map_or_else(|| head.or_one_column(head.choose()?), |column| Ok(Some(column)))?,
    };
    let is_grouped = |sample: &Sample| sample.cells().any(is_grouped_fraction);
    let sample = chosen.or_else(|| head.sample(plain.delimiter));
    if sample.as_ref().is_none_or(|sample| sample.width() == 1 && options.decimal == '.' && !is_grouped(sample))
        && head.has_quoted_lines(plain)
    {
        let comma = option("decimal=','");
        return refuse!("each line is in quotes: remove them, or pass {comma} if each is one number");
    }
    let Some(sample) = sample else { return Ok(Layout { dialect: plain, top: start, header: None }) };
    let decimal = if has_decimal_commas(&sample, options) { b',' } else { plain.decimal };
    if options.delimiter.is_none() && has_thousands(&sample, decimal, head.usual) {
        let delimiter = delimiter_option(&sample);
        return refuse!("if the numbers have thousands separators, save them without; if not, pass {delimiter}");
    }
    Ok(Layout { dialect: Dialect { decimal, ..sample.dialect }, top: start + sample.top, header: sample.header })
}

struct Head<'a> {
    bytes: Arc<[u8]>,
    usual: Option<u8>,
    options: &'a ReadOptions,
}

impl Head<'_> {
    fn dialect(&self, delimiter: u8) -> Dialect {
        Dialect { delimiter, is_aligned: false, decimal: self.options.decimal as u8 }
    }

    /// Spaces come in runs, unless the table is even only if two of them enclose a missing value.
    fn sample(&self, delimiter: u8) -> Option<Sample> {
        let single = Sample::new(&self.bytes, self.dialect(delimiter), self.usual == Some(delimiter));
        let aligned = Dialect { is_aligned: true, ..self.dialect(delimiter) };
        let Some(runs) = (delimiter == b' ').then(|| Sample::new(&self.bytes, aligned, false)).flatten() else {
            return single;
        };
        // A caller who asks for spaces may count the columns by single ones, or have missing values further down.
        let has_gap = |row: &ByteRecord| {
            row.iter().skip_while(|c| is_blank(c)).skip_while(|c| !is_blank(c)).any(|c| !is_blank(c))
        };
        let is_meant = |single: &Sample| {
            self.options.delimiter.is_some() && (self.options.columns.is_some() || !single.rows.iter().any(has_gap))
        };
        let fit = |sample: &Sample| (sample.is_explained, sample.is_even(), sample.header.is_some());
        single.filter(|single| (fit(single), is_meant(single)) > (fit(&runs), false)).or(Some(runs))
    }

    /// The lines as one column of numbers like `1.204,25`, if quotes, a header or their separators rule out two.
    fn grouped_column(&self) -> Option<Sample> {
        let start = &self.bytes[..self.bytes.len().min(256)];
        start.iter().any(|byte| b"\r\n".contains(byte)).then_some(())?;
        let column =
            self.sample(UNSPLIT).filter(|lines| lines.cells().all(|line| !matches!(kind(line), Kind::Word)))?;
        let number = column.cells().find(|line| is_grouped_fraction(line))?;
        let count = |text: &[u8], mark| text.iter().filter(|&byte| byte == mark).count();
        let parts_both =
            |name: &[u8]| b", ".iter().any(|mark| name.contains(mark) && count(name, mark) == count(number, mark));
        let is_no_delimiter = |&byte: &u8| !byte.is_ascii() || byte == b'\'' || byte == b' ' && self.usual.is_some();
        let is_sure = match &column.header {
            Some(name) => !parts_both(&name[0]),
            None => start.starts_with(b"\"") || number.trim_ascii().iter().any(is_no_delimiter),
        };
        (is_sure && column.is_explained).then_some(column)
    }

    /// The one table of several columns that beats all others, if there is any.
    fn choose(&self) -> Decoded<Option<Sample>> {
        let has_blanks = self.bytes.contains(&b' ') || self.bytes.contains(&b'\t');
        let present = DELIMITERS.into_iter().filter(|delimiter| self.bytes.contains(delimiter));
        let present = present.chain(has_blanks.then_some(b' '));
        let mut tables: Vec<_> = present.filter_map(|delimiter| self.sample(delimiter)).filter(is_table).collect();
        if tables.is_empty() {
            return Ok(None);
        }
        let is_prose = |one: &&Sample| tables.iter().any(|other| self.is_prose(one, other));
        let (prose, rivals): (Vec<_>, Vec<_>) = tables.iter().partition(is_prose);
        let wins =
            |one: &Sample| !is_prose(&one) && rivals.iter().all(|&other| std::ptr::eq(one, other) || beats(one, other));
        // Words that hide numbers may not be prose after all.
        let is_richer = |one: &Sample, best: &Sample| {
            one.even_lines >= best.even_lines
                && one.numbers() > best.numbers()
                && best.cells().any(|cell| kind(cell) == Kind::Word)
        };
        let readings = match tables.iter().position(wins) {
            None => rivals,
            Some(at) => match prose.into_iter().find(|one| is_richer(one, &tables[at])) {
                Some(richer) => vec![&tables[at], richer],
                None => return Ok(Some(tables.swap_remove(at))),
            },
        };
        let options = readings.into_iter().map(delimiter_option).collect::<Vec<_>>().join(" or ");
        refuse!("the lines can be split in several ways: pass {options}")
    }

    /// Whether the spaces or commas that split `one` are only part of the text in the cells of `other`. Tabs that hide
    /// no number show that. So does the file's extension, unless a third delimiter parts the first rows alike.
    fn is_prose(&self, one: &Sample, other: &Sample) -> bool {
        let (ours, theirs) = (one.dialect.delimiter, other.dialect.delimiter);
        let count = |row: &ByteRecord| row.as_slice().iter().filter(|byte| b";|\t".contains(byte)).count();
        let has_third =
            || count(&other.rows[0]) > 0 && other.rows.iter().take(2).all(|row| count(row) == count(&other.rows[0]));
        let is_usual = Some(theirs) == self.usual && other.is_explained && other.top == 0;
        let is_vouched = match (ours, theirs) {
            (b' ', b',') => is_usual && (other.header.is_some() || !has_third()),
            (b' ', b'\t') => is_usual || one.numbers() <= other.numbers(),
            (b',', b'\t') => is_usual,
            _ => false,
        };
        is_vouched && other.is_even() && !one.is_cleaner_than(other)
    }

    /// Lines like `1,5` are two integers or one fraction. A header like `a,b` tells which, and so does `decimal`.
    /// A file that has nothing but such lines is two columns only if its name says so, and none is like `1,05`.
    fn or_one_column(&self, best: Option<Sample>) -> Decoded<Option<Sample>> {
        let is_pairs = |pairs: &Sample| {
            let is_named = pairs.header.as_ref().is_some_and(|names| !names[1].starts_with(b" "));
            pairs.dialect.delimiter == b',' && pairs.width() == 2 && !is_named
        };
        let is_column =
            |lines: &Sample| lines.cells().all(|line| Cell::parse(line, b',').is_number() || !line.contains(&b','));
        let column = best.as_ref().is_none_or(is_pairs).then(|| self.sample(UNSPLIT).filter(is_column)).flatten();
        let is_fraction =
            |line: &[u8]| is_grouped_fraction(line) || line.windows(3).any(|bytes| bytes.starts_with(b",0"));
        let is_open = |pairs: &Sample| self.usual != Some(b',') || pairs.top > 0;
        match (column, best) {
            (Some(column), _) if self.options.decimal == ',' => Ok(Some(column)),
            (Some(lines), Some(pairs)) if pairs.is_explained && (is_open(&pairs) || lines.cells().any(is_fraction)) => {
                let (one, two) = (option("decimal=','"), delimiter_option(&pairs));
                refuse!("pass {one} if each line is one number, or {two} if it is two")
            }
            (_, best) => Ok(best),
        }
    }

    /// Whether this is what a spreadsheet saves after it has put each whole line in one cell.
    fn has_quoted_lines(&self, dialect: Dialect) -> bool {
        let is_whole = |line: &ByteRecord| line.len() == 1 && DELIMITERS.iter().any(|mark| line[0].contains(mark));
        self.bytes.starts_with(b"\"")
            && split(&self.bytes, dialect).is_some_and(|(_, lines)| lines.iter().all(is_whole))
    }
}

/// Whether there are several columns, which are not split at the padding of another delimiter, as in `1, 2`.
fn is_table(sample: &Sample) -> bool {
    let is_padded = |cell: &[u8]| cell.last().is_some_and(|last| DELIMITERS.contains(last));
    sample.width() > 1 && !(sample.dialect.delimiter == b' ' && sample.rows.iter().all(|row| row.iter().any(is_padded)))
}

/// The better table explains the lines above it, or else is cleaner, or else has more lines of one length.
/// Spaces split any text finely, and any title, so they need more against a delimiter that is seldom in text.
fn beats(one: &Sample, other: &Sample) -> bool {
    let (is_spaces, is_cleaner) = (one.dialect.delimiter == b' ', one.is_cleaner_than(other));
    let is_solid = other.dialect.delimiter != b',' && other.is_even() && 2 * other.rows.len() > one.rows.len();
    if one.is_explained != other.is_explained {
        return one.is_explained && (is_cleaner || !(is_spaces && is_solid));
    }
    is_cleaner && !is_spaces || one.even_lines > other.even_lines && !other.is_cleaner_than(one)
}

fn delimiter_option(sample: &Sample) -> String {
    option(format!("delimiter={:?}", char::from(sample.dialect.delimiter)))
}

/// Like `1.204,25` or `1,204.25`, which shows the decimal mark.
fn is_grouped_fraction(cell: &[u8]) -> bool {
    b",.".iter().any(|&mark| cell.contains(&mark) && without_separators(cell.trim_ascii(), mark).is_some())
}

/// The cells that are numbers only with this decimal mark.
fn needing(sample: &Sample, mark: u8) -> impl Iterator<Item = &[u8]> {
    let is_number = |cell, mark| Cell::parse(cell, mark).is_number();
    let has_several = move |cell: &[u8]| cell.iter().filter(|&&byte| byte == other_mark(mark)).count() > 1;
    let marked = sample.cells().filter(move |cell| cell.contains(&mark) || has_several(cell));
    marked.filter(move |cell| is_number(cell, mark) && !is_number(cell, other_mark(mark)))
}

/// Whether a number needs a decimal comma and none a point. Among commas, or alone on its line, `1,5` may be a pair.
fn has_decimal_commas(sample: &Sample, options: &ReadOptions) -> bool {
    let is_no_pair = sample.dialect.delimiter != b','
        && sample.rows.iter().any(|row| row.iter().filter(|cell| !is_blank(cell)).count() > 1);
    // A caller who gives the delimiter agrees that `1.234` is a fraction.
    let has_point = |cell: &[u8]| cell.contains(&b'.') && Cell::parse(cell, b'.').is_number();
    let is_open = is_no_pair && !(options.delimiter.is_some() && sample.cells().any(has_point));
    needing(sample, b',').any(|cell| is_open || is_grouped_fraction(cell)) && needing(sample, b'.').next().is_none()
}

/// Whether each line could be one number like `1 234`, or each point could be as in `1.234`. Such points are doubted
/// between semicolons, and in a column where other numbers have none.
fn has_thousands(sample: &Sample, decimal: u8, usual: Option<u8>) -> bool {
    let mut lines = sample.rows.iter().map(|row| row.iter().collect::<Vec<_>>().join(&b' '));
    let is_grouped = |cell: &[u8]| cell.contains(&b'.') && without_separators(cell.trim_ascii(), b',').is_some();
    match (sample.dialect.delimiter, decimal) {
        (b' ', _) => {
            (sample.header.is_none() || usual.is_some()) && lines.all(|line| Cell::parse(&line, decimal).is_number())
        }
        (delimiter, b'.') => {
            let column = |at| sample.rows.iter().filter_map(move |row| row.get(at));
            let is_whole = |cell| matches!(Cell::parse(cell, b'.'), Cell::Integer(_));
            let is_doubted = |at| column(at).any(is_grouped) && (delimiter == b';' || column(at).any(is_whole));
            needing(sample, b'.').next().is_none() && (0..sample.width()).any(is_doubted)
        }
        _ => false,
    }
}

/// Whether the lines are a label and then pairs like `3:0.5`, which are not all times like `10:30`.
fn is_libsvm(head: &[u8]) -> bool {
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    let text = String::from_utf8_lossy(head);
    let lines = text.lines().filter_map(|line| line.split('#').next()?.trim().split_once([' ', '\t']));
    let pairs = lines.flat_map(|(labels, pairs)| {
        let is_labelled = labels.split(',').all(is_number);
        let is_pair =
            move |&(index, value): &_| is_labelled && (index == "qid" || is_number(index)) && is_number(value);
        pairs.split_whitespace().map(move |pair| pair.split_once(':').filter(is_pair))
    });
    let pairs: Option<Vec<_>> = pairs.take(100).collect();
    pairs.is_some_and(|pairs| pairs.iter().any(|(index, value)| (index.len(), value.len()) != (2, 2)))
}
