//! Where an epoch's rows come from.

use std::sync::Arc;

use crate::array::{Place, Rows};
use crate::base::dtype::Element;
use crate::base::error::{Result, invalid};
use crate::readers::{FileSource, Supplied};

/// Rows for a [`PipelineIterator`](super::PipelineIterator). Clones are cheap and share them.
#[derive(Clone)]
pub struct Source(pub(super) Origin);

#[derive(Clone)]
pub(super) enum Origin {
    Synthetic,
    Array(Arc<OwnedRows>),
    Supplied(Arc<Supplied>),
    File(FileSource),
}

pub(super) struct OwnedRows {
    /// Valid only as long as `_owner`.
    rows: Rows<'static>,
    _owner: Box<dyn Send + Sync>,
}

impl OwnedRows {
    pub fn view(&self) -> &Rows<'_> {
        &self.rows
    }
}

impl Source {
    /// Random rows of the encoding's full width, which the seed decides.
    pub fn synthetic() -> Self {
        Self(Origin::Synthetic)
    }

    /// Row-major `values`, with `width` in each row.
    pub fn from_vec<T: Element>(values: Vec<T>, width: usize) -> Result<Self> {
        let values = Arc::new(values);
        // SAFETY: the owner keeps the values, and nothing can change them.
        unsafe { Self::from_rows(Rows::from_slice(&values, values.len() / width.max(1), width)?, values.clone()) }
    }

    /// Host rows that `owner` keeps alive. It may be dropped on any thread.
    ///
    /// # Safety
    /// The rows must stay readable and unchanged for as long as `owner` lives.
    pub unsafe fn from_rows(rows: Rows<'_>, owner: impl Send + Sync + 'static) -> Result<Self> {
        if rows.place() != Place::Host {
            return Err(invalid!("a loader takes rows on the host, and these are on {}", rows.place()));
        }
        if rows.is_empty() {
            return Err(invalid!("the data is empty: it has no rows"));
        }
        // SAFETY: the caller vouches for the owner's lifetime, and `OwnedRows::view` lends no longer.
        let rows = unsafe { std::mem::transmute::<Rows<'_>, Rows<'static>>(rows) };
        Ok(Self(Origin::Array(Arc::new(OwnedRows { rows, _owner: Box::new(owner) }))))
    }

    /// Rows without labels that can be supplied in any order, and so are shuffled as an array's are.
    #[doc(hidden)]
    pub fn from_supplied(rows: Supplied) -> Self {
        Self(Origin::Supplied(Arc::new(rows)))
    }

    /// The rows and labels of a file, which is streamed and never held whole.
    pub fn from_file(file: FileSource) -> Self {
        Self(Origin::File(file))
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Origin::Synthetic => write!(f, "Source(synthetic)"),
            Origin::Array(array) => write!(f, "Source({} x {})", array.rows.len(), array.rows.width()),
            Origin::Supplied(supplied) => write!(f, "Source({} x {})", supplied.rows, supplied.width),
            Origin::File(file) => write!(f, "Source({file:?})"),
        }
    }
}
