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
    StoppingStep(Interruption),
    /// That step has been cut short, and the host is to say what has become of its effects.
    Settling(Interruption),
    /// That step has acted, so it is brought to its end before anything is undone.
    Finishing,
    /// That step may have acted and cannot be brought to its end. The host is asked what is to become of it.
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
    /// It waited while it was being brought to its end, and the host has said to wait no longer.
    GivenUp {
        is_to_be_undone: bool,
    },
    Failed {
        has_timed_out: bool,
        was_finishing: bool,
    },
}

impl SagaProgress {
    pub fn running_child(&self) -> Option<usize> {
        let is_running = matches!(
            self.phase,
            Phase::Forward | Phase::StoppingStep(_) | Phase::Finishing | Phase::Undoing
        );
        is_running.then_some(self.child)
    }

    /// Whether the saga, which has so many children, can only fail from here on.
    pub fn must_fail(&self, children: usize) -> bool {
        match self.phase {
            Phase::Idle | Phase::Forward => false,
            Phase::Undoing | Phase::AskingAboutUndo | Phase::Over => true,
            _ => self.child + 1 < children,
        }
    }

    /// Whether no step has failed or been halted.
    pub fn goes_forward(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Forward)
    }
}
