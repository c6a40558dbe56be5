//! Ctrl-C during long native work.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::Result;

/// Runs `work` without the GIL. The function that it is given runs Python's signal handlers now and
/// then, and returns `false` once one has raised, as Ctrl-C's does.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl Send + FnOnce(&mut dyn FnMut() -> bool) -> qdp_core::Result<T>,
) -> Result<T> {
    const INTERVAL: Duration = Duration::from_millis(50);
    let (mut signal, mut checked) = (Ok(()), Instant::now());
    let outcome = py.detach(|| {
        work(&mut || {
            if signal.is_ok() && checked.elapsed() > INTERVAL {
                signal = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
                checked = Instant::now();
            }
            signal.is_ok()
        })
    });
    signal?;
    Ok(outcome?)
}

/// As [`interruptible`], for work that takes no such function.
pub fn detached<T: Send>(py: Python<'_>, work: impl Send + FnOnce() -> qdp_core::Result<T>) -> Result<T> {
    interruptible(py, |proceed| qdp_core::run_while(proceed, work))
}
