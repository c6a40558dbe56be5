//! What a column of a text file holds, judged from all its cells.

use super::cell::{Cell, MEANS, is_dressed_number, is_marked, unit};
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
    /// The words that are numbers in a form that is not read.
    dressed: usize,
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
    first_word: Option<Sighting>,
    first_bool: Option<Sighting>,
}

/// The number of a record, and its cell.
type Sighting = (usize, String);

fn keep_first(first: &mut Option<Sighting>, record: usize, bytes: &[u8]) {
    if first.as_ref().is_none_or(|(first, _)| record < *first) {
        *first = Some((record, String::from_utf8_lossy(bytes).into_owned()));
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
            }
            Cell::Integer(value) => {
                self.sum += value as f64;
                self.integers += 1;
                self.has_code |= matches!(bytes.trim_ascii(), [b'0', _, ..]);
            }
            Cell::Word => self.add_word(record, bytes),
        }
    }

    fn add_word(&mut self, record: usize, bytes: &[u8]) {
        let word = String::from_utf8_lossy(bytes);
        self.words += 1;
        self.word_sizes.add(bytes.len());
        self.dressed += usize::from(is_dressed_number(&word));
        self.has_different_words |= self.first_word.as_ref().is_some_and(|(_, first)| *first != word);
        keep_first(&mut self.first_word, record, bytes);
        self.means += usize::from(is_marked(bytes, MEANS));
        // Codes like `12A` and `14C` end in various letters. Units are alike, or words in lower case.
        let is_like_first = |found| self.first_word.as_ref().is_some_and(|(_, first)| unit(first) == Some(found));
        let is_word = |found: &str| found.strip_prefix(' ').is_some_and(|name| name.starts_with(char::is_lowercase));
        // Bands like `<=50K` and `>50K` are classes.
        let found = unit(&word).filter(|_| !word.trim_start().starts_with(['<', '>']));
        self.measures += usize::from(found.is_some_and(|found| is_word(found) || is_like_first(found)));
    }

    pub fn renumber(&mut self, number: impl Fn(usize) -> usize) {
        self.first_word.iter_mut().chain(&mut self.first_bool).for_each(|(record, _)| *record = number(*record));
    }

    /// A cell that keeps the column from being read as numbers. Among other numbers, `True` is one.
    pub fn stray(&self) -> Option<&Sighting> {
        self.first_word.as_ref().or(self.first_bool.as_ref().filter(|_| self.integers + self.reals > 0))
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
        let (numbers, words) = (self.numbers() + self.dressed, self.words - self.dressed);
        words > 0 && (numbers == 0 || self.has_different_words && words > 4 * numbers)
    }

    pub fn has_units(&self) -> bool {
        2 * self.measures > self.words
    }

    /// Labels may also be codes, ids that a float would merge, classes like 1, 2 and "other",
    /// or bands like "<5" and "5-10".
    pub fn is_text_label(&self) -> bool {
        self.is_text()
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
