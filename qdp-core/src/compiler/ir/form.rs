//! What all of the compiler's intermediate forms have in common.

use std::fmt::{self, Display, Formatter};

/// What a pass makes. It prints as a listing.
pub(crate) trait Form: Display {
    /// Says which of the form's rules is broken, if one is. Later passes and the kernels rely on them.
    fn verify(&self) -> Result<(), &'static str>;
}

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Prints items with a separator between them.
pub(crate) struct Listed<Items>(pub Items, pub &'static str);

impl<Items: IntoIterator<Item: Display> + Clone> Display for Listed<Items> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut items = self.0.clone().into_iter().enumerate();
        items.try_for_each(|(index, item)| write!(f, "{}{item}", if index == 0 { "" } else { self.1 }))
    }
}
