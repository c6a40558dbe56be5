//! Lets a caller stop reads that may take minutes, whichever threads they run on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::error::Result;

/// How often a waiting thread asks whether to go on.
pub(crate) const PATIENCE: Duration = Duration::from_millis(20);

/// Asked now and then during long work, which stops with an error once it answers `false`.
pub(crate) type Proceed<'a> = &'a mut dyn FnMut() -> bool;

pub(crate) fn interrupted() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "the work was interrupted")
}

/// Shared by all the reads of one file, which fail while it is set.
#[derive(Clone, Default)]
pub(super) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn check(&self) -> io::Result<()> {
        // Not `Interrupted`, which `read_exact` and the decompressors would try again for ever.
        if self.0.load(Ordering::Relaxed) { Err(io::Error::from_raw_os_error(libc::ECANCELED)) } else { Ok(()) }
    }

    /// Runs `work` on another thread, so that this one is free to ask `proceed`.
    pub fn watch<T: Send>(&self, proceed: Proceed, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let worker = std::thread::Builder::new().name("qdp-read".into()).spawn_scoped(scope, move || {
                let _running = running;
                work()
            })?;
            let mut stopped = false;
            while !stopped && ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                stopped = !proceed();
            }
            if stopped {
                self.0.store(true, Ordering::Relaxed);
            }
            let outcome = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            if stopped {
                self.0.store(false, Ordering::Relaxed);
                return Err(interrupted().into());
            }
            outcome
        })
    }
}
