//! How much one caller may ask for.
//!
//! The rate limit is the generic cell rate algorithm, which takes three lines here. A crate such as `governor` would
//! need a second map of callers, beside the one that counts their open responses.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::time::Instant;

use super::refusal::Refusal;
use crate::core::lock;

/// The clients of a chat send its whole history with each message.
pub(super) const MAX_BODY_BYTES: usize = 16 << 20;
/// The limit on a caller's name, and on an id that a client chooses. When escaped, both still fit in a run's id.
pub(super) const MAX_NAME_BYTES: usize = 160;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub requests_per_minute: u32,
    pub streams: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { requests_per_minute: 1200, streams: 100 }
    }
}

/// What the callers of one process use now.
#[derive(Default)]
pub(super) struct Usage {
    callers: Mutex<HashMap<String, CallerUsage>>,
    open: AtomicUsize,
}

struct CallerUsage {
    /// When its requests so far would have been made, at the even pace of its limit.
    paid_until: Instant,
    /// Each of its open responses holds a clone.
    responses: Arc<()>,
}

/// Counts as one open response of a caller, until it is dropped.
pub(super) struct Permit {
    _response: Arc<()>,
    usage: Arc<Usage>,
}

impl Usage {
    pub fn admit(self: &Arc<Self>, caller: &str, limits: Limits) -> Result<Permit, Refusal> {
        let callers = &mut *lock(&self.callers);
        let now = Instant::now();
        if callers.len() == callers.capacity() {
            callers.retain(|_, it| it.paid_until > now || Arc::strong_count(&it.responses) > 1);
            callers.reserve(callers.len());
        }
        let fresh = || CallerUsage { paid_until: now, responses: Arc::default() };
        let usage = callers.entry(caller.to_owned()).or_insert_with(fresh);
        let Limits { requests_per_minute, streams } = limits;
        let paid_until = usage.paid_until.max(now) + MINUTE / requests_per_minute;
        let too_many = |why| Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, why));
        if paid_until > now + MINUTE {
            return too_many(format!(
                "a caller may make {requests_per_minute} requests in a minute"
            ));
        }
        if Arc::strong_count(&usage.responses) > streams {
            return too_many(format!("a caller may have {streams} responses open"));
        }
        usage.paid_until = paid_until;
        self.open.fetch_add(1, Ordering::Relaxed);
        Ok(Permit { _response: usage.responses.clone(), usage: self.clone() })
    }

    /// How many responses are open, of all callers.
    pub fn open_responses(&self) -> usize {
        self.open.load(Ordering::Relaxed)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.usage.open.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Refuses an id that a client has chosen, if it is empty or too long.
pub(super) fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        length => Err(Refusal::bad(format!(
            "{what} has 1 to {MAX_NAME_BYTES} bytes, and this has {length}"
        ))),
    }
}
