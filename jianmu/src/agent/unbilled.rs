//! What a model call costs if it is halted, since its server then never says.

use crate::budget::Budgets;
use crate::journal::ctx::Ctx;
use crate::model::size::{BYTES_PER_TOKEN, Size};
use crate::model::{Delta, Model, ModelRequest, Usage};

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
