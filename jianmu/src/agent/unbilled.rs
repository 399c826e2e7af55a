//! What a model call costs if it is halted, since its server then never says.

use crate::budget::Budgets;
use crate::journal::ctx::Ctx;
use crate::model::{Delta, Model, ModelRequest, Usage};

/// About what tokenizers make of English text and of JSON.
const BYTES_PER_TOKEN: usize = 4;

/// About what a picture or a page of a PDF costs.
const TOKENS_PER_FILE: usize = 1000;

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
        let mut sent_bytes = request.instructions().unwrap_or_default().len();
        let mut files = 0;
        for message in request.messages() {
            let calls = message.tool_calls().iter();
            sent_bytes += message.text().len();
            sent_bytes += calls.map(|call| call.arguments().to_string().len()).sum::<usize>();
            files += message.images().len() + message.documents().len();
        }
        for tool in request.tools() {
            sent_bytes += tool.description().len() + tool.parameters().to_string().len();
        }
        let input = sent_bytes.div_ceil(BYTES_PER_TOKEN) + files * TOKENS_PER_FILE;
        let usage = Usage::new(input as u64, self.streamed_bytes.div_ceil(BYTES_PER_TOKEN) as u64);
        self.budgets.add_tokens(Some(self.model.priced(usage)), self.cx);
    }
}
