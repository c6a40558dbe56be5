//! The compiler's passes, which [`compile`](super::compile) puts in order. Each file opens with an example, which is
//! also its first test.

pub(super) mod blocks;
pub(super) mod chain;
pub(super) mod changes;
pub(super) mod decompose;
pub(super) mod differentiate;
pub(super) mod emit;
#[cfg(test)]
pub(super) mod examples;
pub(super) mod expand;
pub(super) mod feature_maps;
pub(super) mod formulas;
pub(super) mod fuse;
pub(super) mod group;
pub(super) mod lay_out;
pub(super) mod levels;
pub(super) mod map_addresses;
pub(super) mod matrices;
pub(super) mod prune;
pub(super) mod schedule;
#[cfg(test)]
pub(super) mod simulate;
mod two_level;
pub(super) mod words;

use std::fmt::Display;

use super::ir::Form;
use crate::base::error::{Result, invalid};

/// Is shown each pass's name and what it made.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(&str, &dyn Display);

pub(super) struct Passes<'a>(pub Observer<'a>);

impl Passes<'_> {
    /// A mistake in a pass must end in an error, not in a wrong result or a kernel that reads out of bounds.
    pub fn made<F: Form>(&mut self, pass: &str, form: F) -> Result<F> {
        form.verify().map_err(|fault| invalid!("QDP's compiler has a bug, please report it: after {pass}, {fault}"))?;
        (self.0)(pass, &form);
        Ok(form)
    }
}
