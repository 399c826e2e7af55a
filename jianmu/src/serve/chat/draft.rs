//! The replies that models are writing, from a run's events. A draft counts only until its reply is in the chat.

use std::collections::BTreeMap;

use crate::core::event::{Event, EventKind};

#[derive(Clone, Default)]
pub(super) struct Draft {
    pub reasoning: String,
    pub text: String,
    /// Whether the model has finished it, so that a commit is about to put it in the chat.
    pub is_finished: bool,
}

pub(super) struct Drafts {
    /// By the position that each reply is to have.
    pub all: BTreeMap<usize, Draft>,
    keeps_reasoning: bool,
    /// The position of the reply that is being written, and the path of the node that writes it.
    writing: Option<(usize, String)>,
}

impl Drafts {
    pub fn new(keeps_reasoning: bool) -> Self {
        Self { all: BTreeMap::new(), keeps_reasoning, writing: None }
    }

    pub fn note_event(&mut self, event: &Event) {
        if let EventKind::ModelStarted { position: Some(position), .. } = event.kind() {
            self.all.retain(|_, draft| draft.is_finished);
            self.all.insert(*position, Draft::default());
            self.writing = Some((*position, event.path().to_owned()));
            return;
        }
        let writing = self.writing.as_ref().filter(|(_, path)| path == event.path());
        let Some(draft) = writing.and_then(|(position, _)| self.all.get_mut(position)) else {
            return;
        };
        match event.kind() {
            EventKind::Text { text } => draft.text.push_str(text),
            EventKind::Reasoning { text } if self.keeps_reasoning => draft.reasoning.push_str(text),
            EventKind::Discard {} | EventKind::ModelFailed { .. } => *draft = Draft::default(),
            EventKind::ModelFinished { .. } => {
                draft.is_finished = true;
                self.writing = None;
            }
            // This call is not for the user.
            EventKind::ModelStarted { .. } => self.writing = None,
            _ => {}
        }
    }
}
