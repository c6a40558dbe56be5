//! What to read from a file, and how.

use super::fault::{Decoded, refuse};
use crate::base::error::{MahoutError, Result, invalid, option};

/// What becomes of a missing feature. A missing label is always refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum NullHandling {
    /// An error names its row and column.
    #[default]
    Reject,
    /// It reads as 0.
    FillZero,
}

impl std::str::FromStr for NullHandling {
    type Err = MahoutError;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "reject" => Ok(Self::Reject),
            "fill_zero" => Ok(Self::FillZero),
            _ => Err(invalid!("unknown null_handling '{name}': use 'reject' or 'fill_zero'")),
        }
    }
}

/// What to read from a file, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReadOptions {
    /// The columns, or an archive's arrays, that make a row, in this order. `None` takes the one
    /// list column if there is one, else every numeric column but the label and a pandas index.
    /// A number that is no column's name is a position, and "-1" is the last column.
    pub columns: Option<Vec<String>>,
    /// The column or array that holds the labels.
    pub label: Option<String>,
    /// What becomes of a missing feature.
    pub null_handling: NullHandling,
    /// The character between a text file's cells. `None` infers it from the first lines.
    pub delimiter: Option<char>,
    /// The decimal mark of a text file. With `'.'`, decimal commas are still read where they have one meaning.
    pub decimal: char,
    /// Lines to skip at the top of a text file, before titles and a header are looked for.
    pub skip_rows: usize,
    /// Whether a text file's first row names the columns. `None` tells from its cells.
    pub header: Option<bool>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            columns: None,
            label: None,
            null_handling: NullHandling::Reject,
            delimiter: None,
            decimal: '.',
            skip_rows: 0,
            header: None,
        }
    }
}

impl ReadOptions {
    pub(super) fn fills_zero(&self) -> bool {
        self.null_handling == NullHandling::FillZero
    }

    pub(super) fn refuse_text_options(&self) -> Decoded<()> {
        if self.delimiter.is_some() || self.decimal != '.' || self.skip_rows != 0 || self.header.is_some() {
            let names = ["delimiter", "decimal", "skip_rows"].map(option).join(", ");
            return refuse!("{names} and {} apply only to .csv and other text files", option("header"));
        }
        Ok(())
    }
}
