//! Effects that could go on, but that their function does not poll.
//!
//! A function that loops over a `buffer_unordered` stream polls the stream's effects only between the rounds of its loop.
//! If the loop's body waits for the host, those effects stand still. The run must then suspend, and not wait for them.

use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};

use super::shared::Shared;
use crate::core::lock;

/// The waker of one effect. It passes each wake on, and remembers it until the effect is polled.
#[derive(Debug)]
pub(super) struct Stall {
    shared: Weak<Shared>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The waker that the effect was last polled with.
    outer: Waker,
    is_woken: bool,
}

impl Stall {
    pub fn new(shared: &Arc<Shared>) -> Arc<Self> {
        let state = Mutex::new(State { outer: Waker::noop().clone(), is_woken: false });
        Arc::new(Self { shared: Arc::downgrade(shared), state })
    }

    /// Whether the effect has been woken, and not polled since.
    pub fn is_stalled(&self) -> bool {
        lock(&self.state).is_woken
    }

    /// Polls the effect for `task`.
    pub fn poll<T>(
        self: &Arc<Self>,
        task: &Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> T,
    ) -> T {
        *lock(&self.state) = State { outer: task.waker().clone(), is_woken: false };
        poll(&mut Context::from_waker(&self.clone().into()))
    }
}

impl Wake for Stall {
    fn wake(self: Arc<Self>) {
        let was_woken = {
            // Whoever sees the effect as stalled must also see its leaf as woken, if that wake reaches the leaf.
            let state = &mut *lock(&self.state);
            state.outer.wake_by_ref();
            std::mem::replace(&mut state.is_woken, true)
        };
        // If it does not, the leaf is woken by way of its future that waits for the host.
        if !was_woken && let Some(shared) = self.shared.upgrade() {
            shared.journal.wake_those_who_ask();
        }
    }
}
