//! What a model call costs if it is halted or its process is killed, since its server then never says.

use super::chat::Chat;
use super::config::Config;
use super::model_call::Ask;
use super::model_request::build_prompt;
use crate::budget::Budgets;
use crate::journal::ctx::Ctx;
use crate::model::size::{BYTES_PER_TOKEN, Size};
use crate::model::{Delta, Model, ModelRequest, Usage};

/// Charges for the prompt of a call that was under way when the run was last stored. The charge is stored before the call
/// is made again, since the process may be killed again.
pub(super) async fn charge_killed_call(
    chat: &Chat,
    agent: &Config,
    ask: Ask<'_>,
    budgets: &Budgets,
    cx: &Ctx,
) {
    let size = {
        let prompt = build_prompt(chat, agent, ask, !ask.tools.is_empty(), cx);
        Size::of_text(&prompt.instructions)
            + Size::of_messages(&prompt.messages)
            + Size::of_tools(&prompt.tools)
    };
    budgets.add_tokens(Some(agent.model.priced(Usage::new(size.content_tokens(), 0))), cx);
    cx.shared.journal.flushed(false).await;
}

/// A call that is under way. If it is dropped, it charges an estimate to the budgets.
pub(super) struct Unbilled<'a> {
    /// `None` once the call has ended.
    request: Option<ModelRequest<'a>>,
    model: &'a Model,
    budgets: &'a Budgets,
    cx: &'a Ctx,
    streamed_bytes: usize,
}

impl<'a> Unbilled<'a> {
    pub fn new(
        request: ModelRequest<'a>,
        model: &'a Model,
        budgets: &'a Budgets,
        cx: &'a Ctx,
    ) -> Self {
        Self { request: Some(request), model, budgets, cx, streamed_bytes: 0 }
    }

    pub fn add(&mut self, delta: &Delta<'_>) {
        if let Delta::Text(text) | Delta::Reasoning(text) = delta {
            self.streamed_bytes += text.len();
        }
    }

    /// Notes that the call has ended, so that its own usage counts.
    pub fn dismiss(mut self) {
        self.request = None;
    }
}

impl Drop for Unbilled<'_> {
    fn drop(&mut self) {
        let Some(request) = self.request.filter(|_| !self.budgets.0.is_empty()) else { return };
        let output = (self.streamed_bytes as u64).div_ceil(BYTES_PER_TOKEN);
        let usage = Usage::new(Size::of_request(request).content_tokens(), output);
        self.budgets.add_tokens(Some(self.model.priced(usage)), self.cx);
    }
}
