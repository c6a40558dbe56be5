//! Threads that make items ahead of one consumer, which takes them in the order of their positions.
//!
//! The locks are the standard library's. parking_lot lists its sleeping threads in a global table,
//! which a forked child would inherit without the threads.

use std::collections::BTreeMap;
use std::io::Error;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::base::error::Result;
use crate::base::interrupt::{self, POLL_INTERVAL, run_while};

/// A thread that is stuck for this long, as in a read from a dead server, is left to end by itself.
const LONGEST_TEARDOWN: Duration = Duration::from_millis(500);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The side that the threads see.
pub(super) struct Queue<T> {
    state: Mutex<State<T>>,
    /// How far past the last item taken an item may start, in positions.
    lookahead: usize,
    room: Condvar,
    arrival: Condvar,
}

struct State<T> {
    /// Each item with the position where it ends, by the position where it starts.
    ready: BTreeMap<usize, Result<(T, usize)>>,
    taken: usize,
    running: usize,
    stopped: bool,
    // Waking costs a system call, so each side says what it sleeps for.
    awaited_item: Option<usize>,
    awaited_room: Option<usize>,
}

impl<T> Queue<T> {
    /// Waits for room at `position`, then queues what `make` gives: an item and its end, or an error.
    /// Returns that end, or `None` if the thread should stop.
    pub fn produce(&self, position: usize, make: impl FnOnce() -> Result<(T, usize)>) -> Option<usize> {
        let mut state = lock(&self.state);
        while !state.stopped && !self.has_room(&state, position) {
            state.awaited_room = Some(state.awaited_room.map_or(position, |other| other.min(position)));
            state = self.room.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        if state.stopped {
            return None;
        }
        drop(state);
        let item = make();
        let end = item.as_ref().ok().map(|&(_, end)| end);
        let mut state = lock(&self.state);
        state.ready.insert(position, item);
        let awaited = state.awaited_item == Some(position);
        drop(state);
        if awaited {
            self.arrival.notify_all();
        }
        end
    }

    fn has_room(&self, state: &State<T>, position: usize) -> bool {
        position < state.taken.saturating_add(self.lookahead)
    }

    fn stop(&self) {
        lock(&self.state).stopped = true;
        self.room.notify_all();
    }
}

/// Counts a thread as running until it is dropped, by a panic too.
struct Running<T>(Arc<Queue<T>>);

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.stop();
        }
        lock(&self.0.state).running -= 1;
        self.0.arrival.notify_all();
    }
}

/// The side that the consumer sees. Dropping it ends the threads.
pub(super) struct Prefetcher<T> {
    queue: Arc<Queue<T>>,
    threads: Vec<JoinHandle<()>>,
    process: u32,
}

impl<T: Send + 'static> Prefetcher<T> {
    /// Runs `work` on each of `threads` threads. Together they must produce every item from the
    /// position `first` on, and claim them in order, so that the next one always has a maker.
    pub fn start(
        threads: usize,
        first: usize,
        lookahead: usize,
        work: impl Fn(&Queue<T>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let ready = BTreeMap::new();
        let state = State { ready, taken: first, running: 0, stopped: false, awaited_item: None, awaited_room: None };
        let queue = Queue { state: Mutex::new(state), lookahead, room: Condvar::new(), arrival: Condvar::new() };
        let mut started = Self { queue: Arc::new(queue), threads: Vec::new(), process: std::process::id() };
        for work in std::iter::repeat_n(Arc::new(work), threads) {
            lock(&started.queue.state).running += 1;
            let running = Running(started.queue.clone());
            let spawned = std::thread::Builder::new().name("qdp-prefetch".into()).spawn(move || {
                run_while(&mut || !lock(&running.0.state).stopped, || work(&running.0));
                // What `work` holds is let go while this thread still counts as running.
                drop(work);
            });
            started.threads.push(spawned.map_err(|error| Error::other(format!("cannot start a thread: {error}")))?);
        }
        Ok(started)
    }
}

impl<T> Prefetcher<T> {
    /// Waits for the item that starts at `position`.
    pub fn take(&mut self, position: usize) -> Result<T> {
        let queue = &*self.queue;
        loop {
            interrupt::check()?;
            let mut state = lock(&queue.state);
            state.awaited_item = Some(position);
            let absent = |state: &mut State<T>| state.running > 0 && !state.ready.contains_key(&position);
            (state, _) =
                queue.arrival.wait_timeout_while(state, POLL_INTERVAL, absent).unwrap_or_else(PoisonError::into_inner);
            state.awaited_item = None;
            match state.ready.remove(&position) {
                Some(made) => {
                    let (item, end) = made?;
                    state.taken = end;
                    if state.awaited_room.is_some_and(|awaited| queue.has_room(&state, awaited)) {
                        state.awaited_room = None;
                        drop(state);
                        queue.room.notify_all();
                    }
                    return Ok(item);
                }
                None if state.running == 0 => return Err(Error::other("a thread that prepares rows has failed").into()),
                None => {}
            }
        }
    }

    /// Whether this process is a forked child, which has none of the threads.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Drop for Prefetcher<T> {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.threads);
        if self.is_inherited() {
            return std::mem::forget((threads, self.queue.clone()));
        }
        self.queue.stop();
        let state = lock(&self.queue.state);
        let ended = self.queue.arrival.wait_timeout_while(state, LONGEST_TEARDOWN, |state| state.running > 0);
        if ended.is_ok_and(|(state, _)| state.running == 0) {
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    fn counting(lookahead: usize, make: impl Fn(usize) -> usize + Send + Sync + 'static) -> Prefetcher<usize> {
        let next = AtomicUsize::new(0);
        let work = move |queue: &Queue<usize>| {
            loop {
                let position = next.fetch_add(1, Relaxed);
                if queue.produce(position, || Ok((make(position), position + 1))).is_none() {
                    return;
                }
            }
        };
        Prefetcher::start(8, 0, lookahead, work).unwrap()
    }

    #[test]
    fn items_come_in_order_and_never_from_far_ahead() {
        let furthest = Arc::new(AtomicUsize::new(0));
        let seen = furthest.clone();
        let mut items = counting(3, move |position| {
            seen.fetch_max(position, Relaxed);
            position * position
        });
        for position in 0..2000 {
            assert_eq!(items.take(position).unwrap(), position * position);
            assert!(furthest.load(Relaxed) <= position + 3);
        }
        drop(items);
        assert_eq!(Arc::strong_count(&furthest), 1);
    }

    #[test]
    fn a_panic_is_an_error_and_not_an_end() {
        let mut items = counting(1, |position| if position == 2 { panic!("on purpose") } else { position });
        let taken: Vec<_> = (0..3).map(|position| items.take(position).ok()).collect();
        assert_eq!(taken, [Some(0), Some(1), None]);
    }

    #[test]
    fn a_stuck_thread_holds_up_neither_an_interrupt_nor_the_drop() {
        let gate = Arc::new(Mutex::new(()));
        let (shut, shared) = (lock(&gate), gate.clone());
        let mut items = counting(1, move |position| (drop(lock(&shared)), position).1);
        let mut answers = [true, true, false].into_iter();
        let error = run_while(&mut || answers.next().unwrap(), || items.take(0)).unwrap_err();
        assert!(error.to_string().contains("interrupted"));
        drop(items);
        drop(shut);
    }
}
