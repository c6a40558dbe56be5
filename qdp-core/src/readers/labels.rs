//! The labels of some rows.

use crate::base::dtype::DType;

/// What a source's labels are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LabelType {
    /// Numbers, in the type that they were stored in.
    Numbers {
        /// Their type.
        dtype: DType,
        /// The shape of one row's label: empty for a single number, `[10]` for a one-hot vector.
        shape: Vec<usize>,
    },
    /// One string a row.
    Text,
}

/// The labels of consecutive rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Labels {
    /// Packed values as [`LabelType::Numbers`] describes them, with no alignment.
    Numbers(Vec<u8>),
    /// One string a row.
    Text(Vec<String>),
}

impl Labels {
    /// Puts `more` after `all`. Both come from one source, so they are of one kind.
    pub(crate) fn append(all: &mut Option<Self>, more: Option<Self>) {
        match (all, more) {
            (Some(Self::Numbers(all)), Some(Self::Numbers(more))) => all.extend(more),
            (Some(Self::Text(all)), Some(Self::Text(more))) => all.extend(more),
            (all, more) => *all = more,
        }
    }
}
