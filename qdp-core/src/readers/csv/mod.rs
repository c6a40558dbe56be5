//! Text files. The csv crate splits them into cells, and the rest judges how, and which cells are
//! numbers. Opening a file reads it through, since only that tells its rows and types.

mod cell;
mod dialect;
mod header;
mod records;
mod sample;
mod survey;
mod tally;
mod text;
mod words;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use self::cell::{Cell, other_mark};
use self::dialect::Layout;
use self::records::{Dialect, Records};
use self::survey::{Survey, survey};
use self::tally::Tally;
pub(super) use self::tally::spelled_number;
pub(super) use self::text::EXTENSIONS;
use self::text::Text;
use self::words::{is_dressed_number, is_vector, unit};
use super::cast::common;
use super::fault::{Decoded, Fault, damaged, refuse, sound};
use super::limits::{CHUNK_BYTES, READERS_BYTES};
use super::select::{Candidate, Holds, select};
use super::source::{Decoder, Notes, Opened};
use super::storage::Blob;
use super::{LabelType, Labels, ReadOptions};
use crate::base::dtype::DType;
use crate::base::error::option;

struct Sheet {
    text: Arc<Text>,
    dialect: Dialect,
    names: Vec<String>,
    features: Vec<usize>,
    dtype: DType,
    /// Its column, and its type unless it is text.
    label: Option<(usize, Option<DType>)>,
    fill_zero: bool,
    starts: Vec<(usize, usize)>,
}

pub(super) fn open(blob: Blob, path: &Path, options: &ReadOptions) -> Decoded<Opened> {
    let delimiter = options.delimiter.unwrap_or(',');
    if !delimiter.is_ascii() || delimiter.is_ascii_alphanumeric() || "\"\r\n".contains(delimiter) {
        return refuse!("{delimiter:?} cannot be a delimiter: use one like ',', ';' or '\\t'");
    }
    if !matches!(options.decimal, '.' | ',') {
        return refuse!("decimal must be '.' or ',', not {:?}", options.decimal);
    }
    let text = Arc::new(Text::new(blob, path)?);
    let mut layout = dialect::infer(&text, options)?;
    match open_as(text.clone(), layout.clone(), options) {
        // The decimal commas of the first lines may be in a column that is not wanted.
        Err(fault @ Fault::Row(..)) if layout.dialect.decimal != options.decimal as u8 => {
            layout.dialect.decimal = options.decimal as u8;
            open_as(text, layout, options).or(Err(fault))
        }
        opened => opened,
    }
}

fn open_as(text: Arc<Text>, layout: Layout, options: &ReadOptions) -> Decoded<Opened> {
    let dialect = layout.dialect;
    let survey = survey(&text, layout, options)?;
    if survey.rows == 0 {
        return refuse!("there are no rows below the header");
    }
    // Below a title, a row of bare delimiters or a header of numbers would pass for data.
    if let Some([title, rest @ ..]) = survey.header.as_deref()
        && options.header.is_none()
        && rest.iter().all(String::is_empty)
        && survey.tallies[1..].iter().any(|tally| !tally.is_empty())
    {
        let (skip, header) = (option("skip_rows"), option("header=True"));
        return refuse!("the first line has only '{title:.60}': if it is a title, pass {skip}, or else {header}");
    }
    let candidates = candidates(&survey);
    let selection = select(&candidates, options, "column").map_err(|fault| with_hint(fault, &survey))?;
    let Survey { tallies, rows, starts, .. } = survey;
    let names: Vec<_> = candidates.into_iter().map(|candidate| candidate.name).collect();
    let label = selection.label.map(|at| (at, (!tallies[at].is_text_label()).then(|| tallies[at].dtype())));

    let numeric = selection.features.iter().copied().chain(label.and_then(|(at, dtype)| dtype.map(|_| at)));
    let words = numeric.clone().filter_map(|at| tallies[at].stray().map(|(row, word)| (*row, at, word)));
    if let Some((row, at, word)) = words.min() {
        return Err(not_a_number(row, &names[at], word, dialect.decimal));
    }
    let is_decimal_known = options.decimal == ',' || numeric.clone().any(|at| tallies[at].shows_decimal);
    if let Some((at, (row, number))) =
        numeric.filter_map(|at| Some((at, tallies[at].unclear(is_decimal_known)?))).next()
    {
        return unclear_thousands(*row, &names[at], number, dialect.decimal);
    }
    if let Some(&at) = selection.features.iter().find(|&&at| tallies[at].is_empty() && !options.fills_zero()) {
        let (name, columns, fill) = (&names[at], option("columns=[...]"), option("null_handling='fill_zero'"));
        return refuse!(
            "column '{name}' is null in every row, from row 0: leave it out with {columns}, or pass {fill}"
        );
    }
    let dtype = selection.features.iter().map(|&at| tallies[at].dtype()).fold(DType::Bool, common);
    let ends = starts.iter().skip(1).map(|&(row, _)| row).chain([rows]);
    let blocks = starts.iter().zip(ends).map(|(&(start, _), end)| start..end).collect();
    let text_sizes =
        label.filter(|(_, dtype)| dtype.is_none()).map(|(at, _)| tallies[at].word_sizes).unwrap_or_default();
    let fill_zero = options.fills_zero();
    let sheet = Arc::new(Sheet { text, dialect, names, features: selection.features, dtype, label, fill_zero, starts });
    Ok(Opened {
        rows,
        width: sheet.features.len(),
        dtype,
        columns: sheet.features.iter().map(|&at| sheet.names[at].clone()).collect(),
        notes: Notes { skipped: selection.skipped, text_sizes, ..Notes::default() },
        one_dimensional: false,
        label_type: label
            .map(|(_, dtype)| dtype.map_or(LabelType::Text, |dtype| LabelType::Numbers { dtype, shape: Vec::new() })),
        blocks,
        max_readers: READERS_BYTES / (3 * CHUNK_BYTES),
        start: Box::new(move |rows| {
            let (first, offset) = sheet.starts[sheet.starts.partition_point(|&(row, _)| row <= rows.start) - 1];
            let mut records = Records::new(sheet.text.bytes_from(offset)?, offset, dialect);
            (first..rows.start).try_for_each(|_| records.advance().map(drop))?;
            Ok(Box::new(SheetDecoder { sheet: sheet.clone(), records }))
        }),
    })
}

/// A column without a name is known by its position.
fn candidates(survey: &Survey) -> Vec<Candidate> {
    let header = |at: usize| survey.header.as_ref().map_or("", |header| &header[at]);
    let is_unnamed = |at: usize| header(at).is_empty() || header(at).starts_with("Unnamed: ");
    // pandas and R leave the header blank above the index alone.
    let columns = 0..survey.tallies.len();
    let index = columns.clone().take_while(|&at| is_unnamed(at)).count();
    let has_index = survey.header.is_some()
        && columns.skip(index).all(|at| !header(at).is_empty() || survey.tallies[at].is_empty());
    let first = survey.tallies.iter().position(|tally| !tally.is_empty()).unwrap_or(0);
    let end = survey.tallies.iter().rposition(|tally| !tally.is_empty()).map_or(0, |last| last + 1);
    let is_margin = |at: usize| survey.header.is_some() || !(first..end).contains(&at);
    let candidate = |(at, tally): (usize, &Tally)| Candidate {
        name: match header(at) {
            "" => at.to_string(),
            // numpy.savetxt writes its header as a comment.
            name if at == 0 => name.strip_prefix("# ").unwrap_or(name).to_owned(),
            name => name.to_owned(),
        },
        holds: match tally {
            _ if is_unnamed(at) && tally.is_empty() && is_margin(at) => Holds::Nothing,
            _ if tally.is_text() && !tally.has_units() => Holds::Text,
            _ => Holds::Number,
        },
        is_index: has_index && at < index,
    };
    survey.tallies.iter().enumerate().map(candidate).collect()
}

/// Adds the option that would make sense of a file in which the wanted columns were not found.
fn with_hint(fault: Fault, survey: &Survey) -> Fault {
    let (delimiter, skip) = (option("delimiter"), option("skip_rows"));
    let hint = match &survey.header {
        None => "the file has no header, so columns go by their position",
        Some(names) if names.iter().any(|name| name.contains('\u{fffd}')) => {
            "the header is not UTF-8: save the file as UTF-8"
        }
        Some(names) if names.len() == 1 => {
            &format!("if cells are parted by something else, pass {delimiter}; if this is a title, {skip}")
        }
        Some(names) if names[1..].iter().any(String::is_empty) => &format!("if the first line is a title, pass {skip}"),
        Some(_) => return fault,
    };
    match fault {
        Fault::Refused(message) => Fault::Refused(format!("{message} ({hint})")),
        fault => fault,
    }
}

fn title_hint(row: usize) -> String {
    if row < 8 { format!("; if the file begins with a title, pass {}", option("skip_rows")) } else { String::new() }
}

fn unclear_thousands<T>(row: usize, column: &str, number: &str, decimal: u8) -> Decoded<T> {
    let comma = option("decimal=','");
    let other = match Cell::parse(number.as_bytes(), other_mark(decimal)) {
        Cell::Real(_) if decimal == b'.' => format!("a fraction, pass {comma}"),
        Cell::Real(_) => {
            format!("a fraction, pass {}; if {comma} holds for all columns, pass that", option("delimiter"))
        }
        _ => "several numbers, save one in a cell".to_owned(),
    };
    refuse!(
        "row {row}, column '{column}' holds '{number:.60}': if that has thousands separators, save it without; \
         if it is {other}"
    )
}

fn not_a_number(row: usize, column: &str, word: &str, decimal: u8) -> Fault {
    let other = other_mark(decimal);
    let (mark, choose) = (option(format!("decimal='{}'", char::from(other))), option("columns=[...]"));
    let remedy = if Cell::parse(word.as_bytes(), other).is_number() {
        format!("pass {mark} if that is its decimal mark, or else save one plain number in a cell")
    } else if is_dressed_number(word) || is_vector(word) || unit(word).is_some() {
        format!(
            "save one plain number in a cell, with no brackets or units and any sign in front, or choose the features \
             with {choose}"
        )
    } else {
        format!("correct it, delete the row, or choose the features with {choose}{}", title_hint(row))
    };
    Fault::Row(row, format!("row {row}, column '{column}' holds '{:.60}', not a number: {remedy}", word))
}

struct SheetDecoder {
    sheet: Arc<Sheet>,
    records: Records,
}

impl SheetDecoder {
    fn cell(&self, at: usize) -> &[u8] {
        self.records.cells.get(at).unwrap_or_default()
    }

    fn null(&self, row: usize, at: usize, is_label: bool) -> Fault {
        if self.records.is_empty_row() {
            let title = title_hint(row);
            return Fault::Row(row, format!("row {row} is empty, so every column is null: delete it{title}"));
        }
        Fault::null(row, &format!("'{}'", self.sheet.names[at]), is_label)
    }

    /// The cell's value in the first bytes.
    fn number(&self, row: usize, at: usize, dtype: DType, is_label: bool) -> Decoded<[u8; 8]> {
        let whole =
            |value: i64| if dtype == DType::Float64 { (value as f64).to_le_bytes() } else { value.to_le_bytes() };
        match Cell::parse(self.cell(at), self.sheet.dialect.decimal) {
            Cell::Missing if self.sheet.fill_zero && !is_label => Ok([0; 8]),
            Cell::Missing => Err(self.null(row, at, is_label)),
            Cell::Bool(value) => Ok(whole(value.into())),
            Cell::Integer(value) => Ok(whole(value)),
            Cell::Real(value) if dtype == DType::Float64 => Ok(value.to_le_bytes()),
            _ => Err(damaged("it has changed since it was opened")),
        }
    }

    fn text(&self, row: usize, at: usize) -> Decoded<String> {
        match std::str::from_utf8(self.cell(at)).map(str::trim) {
            Ok("") => Err(self.null(row, at, true)),
            Ok(text) => Ok(text.to_owned()),
            Err(_) => Err(Fault::Row(row, format!("the label of row {row} is not UTF-8: save the file as UTF-8"))),
        }
    }
}

impl Decoder for SheetDecoder {
    fn fill(&mut self, rows: Range<usize>, features: &mut [u8]) -> Decoded<Option<Labels>> {
        let sheet = self.sheet.clone();
        let (size, mut numbers, mut text) = (sheet.dtype.size(), Vec::new(), Vec::new());
        for (row, out) in rows.zip(features.chunks_exact_mut(sheet.features.len() * size)) {
            sound!(self.records.advance()?, "it has changed since it was opened");
            for (&at, out) in sheet.features.iter().zip(out.chunks_exact_mut(size)) {
                out.copy_from_slice(&self.number(row, at, sheet.dtype, false)?[..size]);
            }
            match sheet.label {
                Some((at, Some(dtype))) => numbers.extend(&self.number(row, at, dtype, true)?[..dtype.size()]),
                Some((at, None)) => text.push(self.text(row, at)?),
                None => {}
            }
        }
        Ok(sheet.label.map(|(_, dtype)| if dtype.is_some() { Labels::Numbers(numbers) } else { Labels::Text(text) }))
    }
}
