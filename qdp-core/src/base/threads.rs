//! The worker threads. rayon's global pool hangs in a forked child, so each process makes its own.

use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::base::error::Result;

/// As [`std::process::id`], without a system call each time. A small call on a GPU asks several times.
pub(crate) fn process_id() -> u32 {
    static KNOWN: AtomicU32 = AtomicU32::new(0);
    extern "C" fn forget() {
        KNOWN.store(0, Ordering::Relaxed);
    }
    if let known @ 1.. = KNOWN.load(Ordering::Acquire) {
        return known;
    }
    let process = std::process::id();
    // SAFETY: the handler only stores to an atomic, which a forked child may do. It does no harm to have it twice.
    if unsafe { libc::pthread_atfork(None, None, Some(forget)) } == 0 {
        KNOWN.store(process, Ordering::Release);
    }
    process
}

/// A lazily made value that a forked child makes again, leaving its parent's untouched: the child
/// has none of the parent's threads, and may have inherited a lock that one of them held.
pub(crate) struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get_or_try_init<E>(
        &'static self,
        make: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<&'static T, E> {
        let process = process_id();
        let seen = self.0.load(Ordering::Acquire);
        // SAFETY: a published pointer comes from a box that is never freed.
        if let Some((owner, value)) = unsafe { seen.as_ref() }
            && *owner == process
        {
            return Ok(value);
        }
        let made = Box::into_raw(Box::new((process, make()?)));
        let published = self.0.compare_exchange(seen, made, Ordering::AcqRel, Ordering::Acquire).map_or_else(
            |rival| {
                // SAFETY: another thread won the race, so `made` was never shared.
                drop(unsafe { Box::from_raw(made) });
                rival
            },
            |_| made,
        );
        // SAFETY: either pointer is now published, so it is never freed.
        Ok(unsafe { &(*published).1 })
    }

    pub fn get_or_init(&'static self, make: impl FnOnce() -> T) -> &'static T {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, std::convert::Infallible>(make()));
        value
    }
}

/// This process's pool, with a thread for each core or as many as `RAYON_NUM_THREADS` says.
pub(crate) fn pool() -> Result<&'static ThreadPool> {
    static POOL: PerProcess<ThreadPool> = PerProcess::new();
    POOL.get_or_try_init(|| {
        let built = ThreadPoolBuilder::new().thread_name(|index| format!("qdp-worker-{index}")).build();
        built.map_err(|error| std::io::Error::other(format!("cannot start worker threads: {error}")).into())
    })
}
