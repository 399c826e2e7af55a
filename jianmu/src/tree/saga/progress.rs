//! Where a saga stands, in the form in which it is stored.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SagaProgress {
    pub phase: Phase,
    /// The index of the step or the undo that the phase is about.
    pub child: usize,
    /// The indices of the undos of the finished steps, in the order in which those finished.
    pub undos: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    #[default]
    Idle,
    /// A step runs.
    Forward,
    /// That step is to be halted, and a node inside it lingers.
    StoppingStep,
    /// That step has been cut short, and the host is to say what has become of its effects.
    Settling(Interruption),
    /// That step has acted, so it is brought to its end before anything is undone.
    Finishing,
    /// That step may have acted and cannot be brought to its end. The host is asked whether to try again.
    AskingAboutStep,
    Undoing,
    /// That undo has failed. The host is asked whether to try again.
    AskingAboutUndo,
    /// It has nothing left to do, and waits for the halt that had to wait for it.
    Over,
}

/// How a step was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Interruption {
    Halted,
    Failed { has_timed_out: bool, was_finishing: bool },
}

impl SagaProgress {
    pub fn running_child(&self) -> Option<usize> {
        let is_running = matches!(
            self.phase,
            Phase::Forward | Phase::StoppingStep | Phase::Finishing | Phase::Undoing
        );
        is_running.then_some(self.child)
    }

    /// Whether its steps may still all succeed.
    pub fn goes_forward(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Forward)
    }
}
