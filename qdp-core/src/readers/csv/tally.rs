//! What a column of a text file holds, judged from all its cells.

use super::cell::{Cell, is_dressed_number};
use crate::base::dtype::DType;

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

impl Tally {
    pub fn add(&mut self, record: usize, bytes: &[u8], decimal: u8) {
        match Cell::parse(bytes, decimal) {
            Cell::Missing => {}
            Cell::Bool(_) => {
                self.bools += 1;
                keep_first(&mut self.first_bool, record, bytes);
            }
            Cell::Real(value) => {
                self.reals += 1;
                self.sum += value;
            }
            Cell::Integer(value) => {
                self.sum += value as f64;
                self.integers += 1;
                self.has_code |= matches!(bytes.trim_ascii(), [b'0', _, ..]);
            }
            Cell::Word => {
                let word = String::from_utf8_lossy(bytes);
                self.words += 1;
                self.dressed += usize::from(is_dressed_number(&word));
                self.has_different_words |= self.first_word.as_ref().is_some_and(|(_, first)| *first != word);
                keep_first(&mut self.first_word, record, bytes);
            }
        }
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

    /// Labels may also be codes, or classes like 1, 2 and "other", or bands like "<5" and "5-10".
    pub fn is_text_label(&self) -> bool {
        self.is_text()
            || self.numbers() == 0 && self.words - self.dressed > 1
            || self.reals + self.dressed == 0
                && (self.has_code || self.words > 1 || self.words >= self.numbers().max(1))
    }

    pub fn dtype(&self) -> DType {
        match (self.reals, self.integers, self.bools) {
            (0, 0, 1..) => DType::Bool,
            (0, 1.., _) => DType::Int64,
            _ => DType::Float64,
        }
    }
}
