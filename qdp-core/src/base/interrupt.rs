//! Lets a caller stop long work, whichever threads it runs on.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::error::Result;

/// How often a waiting thread asks whether to go on.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

type Proceed = *mut dyn FnMut() -> bool;

thread_local! {
    static PROCEED: Cell<Option<Proceed>> = const { Cell::new(None) };
}

/// Puts this thread's earlier function back, also after a panic.
struct Restore(Option<Proceed>);

impl Drop for Restore {
    fn drop(&mut self) {
        PROCEED.set(self.0);
    }
}

/// Runs `work`, whose long loops and waits call `proceed` on this thread, and fail once it returns `false`.
pub fn run_while<T>(proceed: &mut dyn FnMut() -> bool, work: impl FnOnce() -> T) -> T {
    // SAFETY: this only erases the lifetime, and the guard withdraws the pointer before that ends.
    let proceed = unsafe { std::mem::transmute::<*mut (dyn FnMut() -> bool + '_), Proceed>(proceed) };
    let _outer = Restore(PROCEED.replace(Some(proceed)));
    work()
}

/// Fails if the caller of [`run_while`] wants this thread's work to stop.
pub(crate) fn check() -> Result<()> {
    let taken = Restore(PROCEED.take());
    // SAFETY: `run_while` still borrows the function, and nothing else can reach it while it is taken out.
    if taken.0.is_none_or(|proceed| unsafe { (*proceed)() }) { Ok(()) } else { Err(interrupted().into()) }
}

pub(crate) fn interrupted() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "the work was interrupted")
}

/// A flag that tells other threads to stop.
#[derive(Clone, Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> io::Result<()> {
        // Not `Interrupted`, which `read_exact` and the decompressors would try again for ever.
        if self.is_set() { Err(io::Error::from_raw_os_error(libc::ECANCELED)) } else { Ok(()) }
    }

    /// Runs `work` on another thread, and sets the flag if this thread is told to stop meanwhile.
    pub fn watch<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let worker = std::thread::Builder::new().name("qdp-watched".into()).spawn_scoped(scope, move || {
                let _running = running;
                work()
            })?;
            let mut stopped = false;
            while !stopped && ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                stopped = check().is_err();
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
