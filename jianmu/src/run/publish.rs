//! Putting a run on its board.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runner::Runner;
use crate::core::board::{Board, Encode, Standing};
use crate::core::failure::Reason;
use crate::core::lock;
use crate::core::state::State;
use crate::core::status::Status;
use crate::tick::TickFlags;
use crate::tick::watch::{Publisher, Watch};

/// A tree that ticks without rest has its state encoded no more often than this.
const STATE_INTERVAL: Duration = Duration::from_millis(100);

impl<S: State> Runner<S> {
    /// The board that this runner shows itself on from now on, with its state if there is a way to `encode` it.
    pub(crate) fn board(&mut self, encode: Option<Encode>) -> Arc<Board> {
        let options = self.options.get_or_insert_default();
        options.encode = encode.or(options.encode);
        let board = self.tree.run.shared().board.get_or_init(|| Board::new(self.description()));
        let board = board.clone();
        self.open_board();
        self.tree.run.watch().state_changed();
        self.publish(TickFlags::default(), false);
        board
    }

    /// Lets a viewer that asks for a board later see the state on it.
    pub(crate) fn show_state(&mut self, encode: Encode) {
        self.options.get_or_insert_default().encode = Some(encode);
    }

    /// Takes up a board that a viewer has asked for.
    pub(crate) fn open_board(&mut self) {
        if let Some(board) = self.tree.run.shared().board.get().cloned() {
            let publisher = || Publisher { board, is_stale: true, encoded: None };
            self.tree.run.watch().publisher.get_or_insert_with(publisher);
        }
    }

    /// After a tick that gave `flags`. A run that `is_brief` began in that tick.
    pub(crate) fn publish(&mut self, flags: TickFlags, is_brief: bool) {
        let standing = self.standing(flags);
        let encode: Option<Encode> = self.options.as_ref().and_then(|options| options.encode);
        let home = self.tree.run.shared.get().and_then(|shared| shared.home.get());
        let Some(Watch { publisher: Some(publisher), marks, .. }) =
            self.tree.run.watch.as_deref_mut()
        else {
            return;
        };
        let goes_on = match standing {
            Standing::Running => flags.wants_tick() || flags.is_polling,
            Standing::Succeeded | Standing::Failed => is_brief,
            _ => false,
        };
        publisher.is_stale |= flags.has_changed || is_brief;
        let is_due = publisher.is_stale
            && (!goes_on || publisher.encoded.is_none_or(|at| at.elapsed() >= STATE_INTERVAL));
        let state = encode.filter(|_| is_due).map(|encode| {
            let state = Arc::new(encode(&self.state));
            (publisher.is_stale, publisher.encoded) = (false, Some(Instant::now()));
            state
        });

        let mut frame = lock(&publisher.board.frame);
        frame.show(marks);
        frame.standing = standing;
        frame.ticks += 1;
        if state.is_some() && state != frame.state {
            (frame.state, frame.version) = (state, frame.version + 1);
        }
        if frame.home.is_none() {
            frame.home = home.cloned();
        }
    }

    fn standing(&self, flags: TickFlags) -> Standing {
        use super::outcome::Outcome;
        let run = &self.tree.run;
        match (self.tree.run.status, self.attachment.as_ref().and_then(|it| it.outcome())) {
            (_, Some(Outcome::Succeeded)) => Standing::Succeeded,
            (_, Some(Outcome::Failed(_))) => Standing::Failed,
            (_, Some(_)) => Standing::Cancelled,
            _ if self.is_paused() => Standing::Paused,
            (None, _) => Standing::Idle,
            (Some(Status::Success), _) => Standing::Succeeded,
            (Some(Status::Failure), _) if matches!(run.cause.reason, Reason::Cancelled) => {
                Standing::Cancelled
            }
            (Some(Status::Failure), _) => Standing::Failed,
            _ if flags.is_idle() && run.shared().journal.has_open_requests() => Standing::Suspended,
            _ => Standing::Running,
        }
    }
}
