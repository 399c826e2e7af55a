//! The loops other than `while` and `repeat` that another attempt may start over, and whose rounds are remembered by their
//! numbers. [`window_at`](crate::carry::counters::windows::window_at) says which those are.

use super::Tick;
use crate::core::outline::NodeId;

#[derive(Debug)]
pub(crate) struct Window {
    pub id: u32,
    /// Whether its rounds take signals or mail.
    pub takes_messages: bool,
}

impl Tick<'_> {
    #[inline]
    fn collects_messages(&self, id: &NodeId) -> bool {
        let mut windows = self.run.work.iter().flat_map(|work| &work.loops.windows);
        windows.any(|window| window.id == id.index() && window.takes_messages)
    }

    /// Forgets the round that the loop `id` has just ended, if it was to take a message and has got none. The same round
    /// would take a new message in the next attempt, ahead of the remembered ones. Says whether it has forgotten the round.
    #[inline]
    pub(crate) fn forgets_idle_round(&mut self, id: &NodeId) -> bool {
        let is_idle = self.collects_messages(id)
            && self
                .region_below(id)
                .is_some_and(|round| !self.run.shared().journal.has_taken_message(round));
        if is_idle {
            self.end_round(id);
        }
        is_idle
    }

    /// Says that the loop `id` has succeeded. If an earlier attempt went further, the host is asked about its other signals.
    #[inline]
    pub(crate) fn end_window(&self, id: &NodeId) {
        if self.collects_messages(id)
            && let Some(mut rounds) = self.region_below(id)
        {
            rounds.nodes.start = id.index();
            self.run
                .shared()
                .journal
                .ask_about_unreached_signals(rounds, |leaf| self.path_of(leaf));
        }
    }
}
