//! What the targets share.

#[cfg(feature = "unguided")]
mod unguided;

/// Runs `future` on a paused clock, so that no wait takes any time.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(future)
}
