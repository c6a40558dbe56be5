//! The first lines of a text file as one dialect splits them: comments, titles, a header and rows.

use std::io::Cursor;
use std::sync::Arc;

use csv::ByteRecord;

use super::cell::Cell;
use super::records::{Dialect, Records};
use super::words::{is_dressed_number, is_vector, unit};

pub(super) const HEAD_BYTES: usize = 1 << 20;
pub(super) const MOST_LINES: usize = 50;
const MOST_COMMENTS: usize = 1000;

pub(super) struct Sample {
    pub dialect: Dialect,
    /// The offset of the header, or of the first row if there is none.
    pub top: usize,
    /// A line of words above the rows, made as long as they are.
    pub header: Option<ByteRecord>,
    /// From the first line that holds a number and has the usual length.
    pub rows: Vec<ByteRecord>,
    /// Whether each line above the rows is a comment, a title above the header, or as long as a row.
    pub is_explained: bool,
    /// How many lines from the top are as long as a row.
    pub even_lines: usize,
}

impl Sample {
    /// `None` if no line holds a number. `is_usual` says that the file's extension stands for this delimiter.
    pub fn new(head: &Arc<[u8]>, dialect: Dialect, is_usual: bool) -> Option<Self> {
        let (offsets, mut lines) = split(head, dialect)?;
        // Rows may begin with a hash too, as colours do. Then the lines below them do as well.
        let comments = lines.iter().take_while(|line| is_comment(line)).count();
        let comments = if lines.get(comments).is_none_or(has_hash) { 0 } else { comments };
        let widths: Vec<_> = lines[comments..].iter().filter(|line| has_number(line)).map(ByteRecord::len).collect();
        let width = *widths.iter().max_by_key(|&width| widths.iter().filter(|&other| other == width).count())?;
        let is_even = |line: &ByteRecord| line.len() == width;
        let first = (comments..lines.len()).find(|&at| is_even(&lines[at]) && has_number(&lines[at]))?;
        let rows = lines.split_off(first);

        let header_at = |at: usize| as_header(&lines[at], &rows[0], dialect);
        let below_titles = (comments..first)
            .find_map(|at| Some((at, header_at(at)?)))
            .filter(|(at, header)| are_titles(&lines[comments..*at], header) && lines[at + 1..].iter().all(is_even));
        // numpy.savetxt writes its header as a comment.
        let is_header = |at: &usize| header_at(*at).is_some() || !dialect.is_aligned && is_even(&lines[*at]);
        let (top, is_explained) = match (below_titles, comments.checked_sub(1).filter(is_header)) {
            (Some((at, _)), _) => (at, true),
            (None, comment) if lines[comments..].iter().all(is_even) => (comment.unwrap_or(comments), true),
            (None, _) => (comments, false),
        };
        let header = (is_explained && top < first).then(|| header_at(top)).flatten();
        let body = lines[top + usize::from(header.is_some())..].iter().chain(&rows);
        // A comment may have the right length by chance.
        let is_sure = top >= comments || top == 0 && is_usual;
        let even_lines = header.iter().chain(body).skip((!is_sure).into()).filter(|line| is_even(line)).count();
        Some(Self { dialect, top: offsets[top], header, rows, is_explained, even_lines })
    }

    pub fn width(&self) -> usize {
        self.rows[0].len()
    }

    pub fn is_even(&self) -> bool {
        self.rows.iter().all(|row| row.len() == self.width())
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.iter().flatten()
    }

    pub fn numbers(&self) -> usize {
        self.cells().filter(|cell| kind(cell) == Kind::Number).count()
    }

    /// Whether this reading leaves less text than the other, and none that the other's delimiter would split.
    pub fn is_cleaner_than(&self, other: &Self) -> bool {
        let shared = self.rows.len().min(other.rows.len());
        let count =
            |of: &Self, text| of.rows.iter().rev().take(shared).flatten().filter(|cell| kind(cell) == text).count();
        let text = |of: &Self| (count(of, Kind::Word), count(of, Kind::Dressed));
        let would_split =
            |cell: &[u8]| kind(cell) == Kind::Word && cell.trim_ascii().contains(&other.dialect.delimiter);
        text(self) < text(other) && !self.cells().any(would_split)
    }
}

/// The first lines that are not empty, and the offset at which the line before each ends.
pub(super) fn split(head: &Arc<[u8]>, dialect: Dialect) -> Option<(Vec<usize>, Vec<ByteRecord>)> {
    let mut records = Records::new(Box::new(Cursor::new(head.clone())), 0, dialect);
    let (mut offsets, mut lines, mut counted) = (vec![0], Vec::new(), 0);
    while counted < MOST_LINES && lines.len() < MOST_COMMENTS && records.advance().ok()? {
        // A line that is cut short serves only for want of others.
        if !records.is_empty_row() && (records.offset() < HEAD_BYTES || lines.len() < 2) {
            counted += usize::from(!has_hash(&records.cells));
            lines.push(records.cells.clone());
            offsets.push(records.offset());
        }
    }
    Some((offsets, lines))
}

/// What a cell holds, with either decimal mark.
#[derive(PartialEq)]
pub(super) enum Kind {
    Missing,
    Number,
    /// A number in a form that is not read. It counts as one, or another delimiter would win by cutting it in two.
    Dressed,
    Word,
}

pub(super) fn kind(cell: &[u8]) -> Kind {
    // Numbers without brackets may be cells that another delimiter parts.
    let is_bracketed = |word: &str| word.contains(['(', ')', '[', ']', '{', '}']) || word.ends_with(';');
    let is_dressed = |word: &str| {
        word.len() < 40 && (is_dressed_number(word) || unit(word).is_some() || is_bracketed(word) && is_vector(word))
    };
    let last_mark = cell.iter().rfind(|byte| b",.".contains(byte));
    match Cell::parse(cell, *last_mark.unwrap_or(&b'.')) {
        _ if cell.ends_with(b",") => Kind::Word,
        Cell::Missing => Kind::Missing,
        Cell::Word if is_dressed(&String::from_utf8_lossy(cell)) => Kind::Dressed,
        Cell::Word => Kind::Word,
        _ => Kind::Number,
    }
}

fn has_number(line: &ByteRecord) -> bool {
    line.iter().any(|cell| matches!(kind(cell), Kind::Number | Kind::Dressed))
}

fn has_hash(line: &ByteRecord) -> bool {
    line[0].starts_with(b"#")
}

fn is_comment(line: &ByteRecord) -> bool {
    has_hash(line) && (matches!(&line[0], [b'#'] | [b'#', b' ', ..]) || !has_number(line))
}

pub(super) fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// Titles have words, and do not fill the header's columns. Several lines with numbers could be a table of their own.
fn are_titles(lines: &[ByteRecord], header: &ByteRecord) -> bool {
    let filled = |line: &ByteRecord| line.iter().filter(|cell| !is_blank(cell)).count();
    let is_title = |line: &ByteRecord| {
        line.iter().any(|cell| kind(cell) == Kind::Word)
            && (line.len() != header.len() || filled(line) < filled(header))
    };
    lines.iter().all(is_title) && lines.iter().filter(|line| has_number(line)).count() < 2
}

/// The line as the names of `row`, if it has a word for each column but an index. Either may end in a delimiter.
fn as_header(line: &ByteRecord, row: &ByteRecord, dialect: Dialect) -> Option<ByteRecord> {
    let has_mark = dialect.delimiter == b' ' && &line[0] == b"#" && (dialect.is_aligned || line.len() > row.len());
    let mut names: Vec<_> = line.iter().skip(has_mark.into()).collect();
    let fits = names.iter().copied().skip(row.len()).chain(row.iter().skip(names.len())).all(is_blank);
    names.resize(row.len(), b"");
    let mut pairs = names.iter().zip(row).skip_while(|(name, _)| is_blank(name)).peekable();
    let is_named = pairs.peek().is_some()
        && pairs.all(|(name, cell)| kind(name) == Kind::Word || is_blank(name) && is_blank(cell));
    (fits && is_named).then(|| names.into())
}
