//! What a column of a text file holds, judged from all its cells.

use super::cell::{Cell, other_mark, without_separators};
use super::words::{MEANS, is_dressed_number, is_marked, is_vector, unit};
use crate::base::dtype::DType;
use crate::readers::labels::TextSizes;

#[derive(Clone, Default)]
pub(super) struct Tally {
    bools: usize,
    pub integers: usize,
    pub reals: usize,
    /// Of the integers and the reals.
    pub sum: f64,
    words: usize,
    /// The words that are a number in a form that is not read.
    dressed: usize,
    /// The other words that are numbers and punctuation.
    vectors: usize,
    /// The integers like `255,128,100`, whose groups could be a vector's values.
    even_groups: usize,
    /// Whether a number has no reading with the other decimal mark.
    pub shows_decimal: bool,
    /// The words that are a number and a unit.
    measures: usize,
    /// The words that could mark a row of means.
    pub means: usize,
    /// The reals that are integers too long for 64 bits.
    long_integers: usize,
    pub word_sizes: TextSizes,
    has_different_words: bool,
    /// Whether an integer has leading zeros, as a code does.
    has_code: bool,
    first_word: First,
    first_bool: First,
    /// An integer like `1,234`, which is a fraction with the other decimal mark.
    first_twofold: First,
    first_even_groups: First,
}

/// The number of a record, and its cell.
type Sighting = (usize, String);
/// Boxed, since a wide file has a tally for each column.
type First = Option<Box<Sighting>>;

fn keep_first(first: &mut First, record: usize, bytes: &[u8]) {
    if first.as_ref().is_none_or(|first| record < first.0) {
        *first = Some(Box::new((record, String::from_utf8_lossy(bytes).into_owned())));
    }
}

fn is_whole(number: &[u8]) -> bool {
    number.trim_ascii().iter().skip(1).all(u8::is_ascii_digit)
}

impl Tally {
    #[inline]
    pub fn add(&mut self, record: usize, bytes: &[u8], decimal: u8) {
        match Cell::parse(bytes, decimal) {
            Cell::Missing => {}
            Cell::Bool(_) => {
                self.bools += 1;
                keep_first(&mut self.first_bool, record, bytes);
            }
            Cell::Real(value) => {
                self.reals += 1;
                self.long_integers += usize::from(value.abs() > 9e18 && is_whole(bytes));
                self.sum += value;
                if !self.shows_decimal && self.reals < 1000 {
                    let could_part_thousands = without_separators(bytes.trim_ascii(), other_mark(decimal)).is_some();
                    self.shows_decimal = bytes.contains(&decimal) && !could_part_thousands;
                }
            }
            Cell::Integer(value) => {
                self.sum += value as f64;
                self.integers += 1;
                let number = bytes.trim_ascii();
                self.has_code |= matches!(number, [b'0', _, ..]);
                if matches!(number, [.., _, mark, _, _, _] if !mark.is_ascii_digit()) {
                    self.add_grouped(record, number, decimal);
                }
            }
            Cell::Word => self.add_word(record, bytes),
        }
    }

    #[cold]
    fn add_grouped(&mut self, record: usize, number: &[u8], decimal: u8) {
        let sizes = || number.split(|byte| b", ".contains(byte)).map(<[u8]>::len);
        let is_even = sizes().nth(1) == sizes().next();
        if is_even {
            self.even_groups += 1;
            keep_first(&mut self.first_even_groups, record, number);
        }
        match Cell::parse(number, other_mark(decimal)) {
            Cell::Real(_) => keep_first(&mut self.first_twofold, record, number),
            cell => self.shows_decimal |= cell == Cell::Word && !is_even,
        }
    }

    fn add_word(&mut self, record: usize, bytes: &[u8]) {
        let word = String::from_utf8_lossy(bytes);
        self.words += 1;
        self.word_sizes.add(bytes.len());
        // Plain text is the usual case, and a sample of it is enough to notice where numbers begin.
        if self.words < 64 || self.words.is_multiple_of(17) || self.dressed + self.vectors > 0 {
            let is_dressed = is_dressed_number(&word);
            self.dressed += usize::from(is_dressed);
            self.vectors += usize::from(!is_dressed && is_vector(&word));
        }
        self.has_different_words |= self.first_word.as_ref().is_some_and(|first| first.1 != word);
        keep_first(&mut self.first_word, record, bytes);
        self.means += usize::from(is_marked(bytes, MEANS));
        // Codes like `12A` and `14C` end in various letters. Units are alike, or words in lower case.
        let is_like_first = |found| self.first_word.as_ref().is_some_and(|first| unit(&first.1) == Some(found));
        let is_word = |found: &str| found.strip_prefix(' ').is_some_and(|name| name.starts_with(char::is_lowercase));
        // Bands like `<=50K` and `>50K` are classes.
        let found = unit(&word).filter(|_| !word.trim_start().starts_with(['<', '>']));
        self.measures += usize::from(found.is_some_and(|found| is_word(found) || is_like_first(found)));
    }

    pub fn renumber(&mut self, number: impl Fn(usize) -> usize) {
        let firsts = [&mut self.first_word, &mut self.first_bool, &mut self.first_twofold, &mut self.first_even_groups];
        firsts.into_iter().flatten().for_each(|first| first.0 = number(first.0));
    }

    /// A number with thousands separators that has another reading, which no other number rules out.
    pub fn unclear(&self, is_decimal_known: bool) -> Option<&Sighting> {
        let twofold = self.first_twofold.as_deref().filter(|_| !is_decimal_known);
        twofold.or(self.first_even_groups.as_deref().filter(|_| self.even_groups == self.numbers()))
    }

    /// A cell that keeps the column from being read as numbers. Among other numbers, `True` is one.
    pub fn stray(&self) -> Option<&Sighting> {
        self.first_word.as_deref().or(self.first_bool.as_deref().filter(|_| self.integers + self.reals > 0))
    }

    fn numbers(&self) -> usize {
        self.bools + self.integers + self.reals
    }

    pub fn is_empty(&self) -> bool {
        self.numbers() + self.words == 0
    }

    /// Text may hold the odd number, as a column of titles holds 1984. A column that is one word
    /// and some numbers is numbers with a mark for the missing ones.
    pub fn is_text(&self) -> bool {
        self.is_text_but_for(self.dressed + self.vectors)
    }

    fn is_text_but_for(&self, unread: usize) -> bool {
        let (numbers, words) = (self.numbers() + unread, self.words - unread);
        words > 0 && (numbers == 0 || self.has_different_words && words > 4 * numbers)
    }

    pub fn has_units(&self) -> bool {
        2 * self.measures > self.words
    }

    /// Labels may also be codes, ids that a float would merge, classes like 1, 2 and "other",
    /// bands like "<5" and "5-10", or sets of classes like "1|4|7".
    pub fn is_text_label(&self) -> bool {
        self.is_text_but_for(self.dressed)
            || self.numbers() == 0 && self.words - self.dressed > 1
            || self.reals + self.dressed == self.long_integers
                && (self.has_code || self.long_integers > 0 || self.words > 1 || self.words >= self.numbers().max(1))
    }

    pub fn dtype(&self) -> DType {
        match (self.reals, self.integers, self.bools) {
            (0, 0, 1..) => DType::Bool,
            (0, 1.., _) => DType::Int64,
            _ => DType::Float64,
        }
    }
}

/// One of these cells, which a format calls text, if they are numbers. Plain whole ones are taken for codes.
pub(in crate::readers) fn spelled_number(cells: &[Vec<u8>]) -> Option<String> {
    let (mut tally, mut example) = (Tally::default(), None);
    for cell in cells {
        tally.add(0, cell, b'.');
        if example.is_none() && tally.reals + tally.dressed + tally.vectors + tally.even_groups > tally.long_integers {
            example = Some(String::from_utf8_lossy(cell).into_owned());
        }
    }
    example.filter(|_| !tally.is_text() && !are_codes(cells))
}

/// Whether the cells are digits in one layout with a long group, like `555 123 4567`, `2024 01` or `(1995)`.
fn are_codes(cells: &[Vec<u8>]) -> bool {
    let layout =
        |cell: &[u8]| -> Vec<_> { cell.iter().map(|&it| if it.is_ascii_digit() { b'0' } else { it }).collect() };
    let Some(first) = cells.first().map(|cell| layout(cell)) else { return false };
    // A vector's values may all be as long by chance, but a code's groups are few.
    first.len() <= 20
        && first.iter().all(|byte| b"0 _()".contains(byte))
        && first.windows(4).any(|group| group == b"0000")
        && cells.iter().all(|cell| layout(cell) == first)
}
