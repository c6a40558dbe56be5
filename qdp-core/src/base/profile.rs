//! Named ranges on a profiler's timeline, with the `nvtx` feature.

/// Runs `work` inside a range called `name`.
#[inline]
pub(crate) fn range<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    #[cfg(feature = "nvtx")]
    let _range = nvtx::range!("qdp::{name}");
    let _ = name;
    work()
}
