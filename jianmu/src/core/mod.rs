//! The ground floor: states, failures, descriptions, events, time, and values as they are stored.

pub(crate) mod board;
pub(crate) mod catching;
pub(crate) mod clock;
pub(crate) mod description;
pub(crate) mod digest;
pub(crate) mod encoding;
pub(crate) mod event;
pub(crate) mod failure;
pub(crate) mod future;
pub(crate) mod hub;
pub(crate) mod layout;
pub(crate) mod list;
pub(crate) mod local_key;
pub(crate) mod mark;
pub(crate) mod outline;
pub(crate) mod request;
pub(crate) mod safety;
pub(crate) mod signal;
pub(crate) mod simulation;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod store_error;
pub(crate) mod wake;

pub(crate) use simulation::unique;

/// Any error that a node, a tool or a store can give.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Locks a mutex whose data stays valid if a holder panics.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
