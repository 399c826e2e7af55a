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

#[derive(Clone, Debug)]
struct State {
    /// The waker that the effect was last polled with.
    outer: Waker,
    polls: u64,
    is_woken: bool,
}

impl Stall {
    pub fn new(shared: &Arc<Shared>) -> Arc<Self> {
        let state = Mutex::new(State { outer: Waker::noop().clone(), polls: 0, is_woken: false });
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
        {
            let state = &mut *lock(&self.state);
            state.outer.clone_from(task.waker());
            (state.polls, state.is_woken) = (state.polls.wrapping_add(1), false);
        }
        poll(&mut Context::from_waker(&self.clone().into()))
    }
}

impl Wake for Stall {
    fn wake(self: Arc<Self>) {
        // No lock is held meanwhile, because the outer waker may be that of an effect around this one, and wake this again.
        let State { outer, polls, .. } = lock(&self.state).clone();
        outer.wake();
        // Whoever sees the effect as stalled now also sees its leaf as woken, if that wake has reached the leaf.
        let is_news = {
            let state = &mut *lock(&self.state);
            state.polls == polls && !std::mem::replace(&mut state.is_woken, true)
        };
        // If it has not, the leaf is woken by way of its future that waits for the host.
        if is_news && let Some(shared) = self.shared.upgrade() {
            shared.journal.wake_those_who_ask();
        }
    }
}
