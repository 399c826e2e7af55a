//! A second model for when the first fails.

use std::pin::Pin;

use super::attempts::Attempts;
use super::handle::WantsContent;
use super::{Delta, DeltaSink, Model, ModelError, ModelErrorKind, ModelRequest, Reply};

/// Each model of a pair may itself be a pair. The futures are recursive, and so must be boxed.
type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T, ModelError>> + Send + 'a>>;

impl Model {
    /// A model that asks `other` when this one has failed, and has used up its own retries.
    ///
    /// `other` is not asked after a refusal, a truncated reply, a mistake in the configuration or
    /// an invalid request (except a 404, which means that the model is gone). Each call starts with
    /// this model, and the result has this model's name. A reply's usage counts both models, and each has its own span.
    ///
    /// ```
    /// use jianmu::model::{Model, Scripted};
    ///
    /// let model = Model::new(Scripted::new()).fallback(Scripted::new().text("Here."));
    /// assert_eq!(model.name(), "scripted");
    /// ```
    #[must_use]
    pub fn fallback(self, other: impl Into<Self>) -> Self {
        Self::of_pair(Pair { first: self, second: other.into() })
    }
}

/// A model and its fallback.
pub(super) struct Pair {
    pub first: Model,
    pub second: Model,
}

impl Pair {
    pub fn prepare(&self) -> Boxed<'_, ()> {
        Box::pin(async {
            let first = self.first.prepare().await;
            first.or(self.second.prepare().await)
        })
    }

    pub fn complete<'a>(
        &'a self,
        request: ModelRequest<'a>,
        deltas: DeltaSink<'a>,
        wants_content: WantsContent<'a>,
    ) -> Boxed<'a, Reply> {
        Box::pin(async move {
            let mut attempts = Attempts::new(deltas);
            let mut report = |delta: Delta<'_>| attempts.report(delta);
            let first_error = match self.first.traced(request, &mut report, wants_content).await {
                Err(error) if another_model_may_mend(&error) => error,
                result => return result,
            };
            let (first, second) = (self.first.name(), self.second.name());
            tracing::warn!(model = first, fallback = second, error = %first_error, "falling back");
            attempts.write_off(&first_error);
            let mut report = |delta: Delta<'_>| attempts.report(delta);
            let result = self.second.traced(request, &mut report, wants_content).await;
            attempts.conclude(result).map_err(|error| {
                error.noting(&format!(
                    "`{second}` stood in for `{first}`, which failed: {first_error}"
                ))
            })
        })
    }
}

fn another_model_may_mend(error: &ModelError) -> bool {
    match error.kind() {
        ModelErrorKind::InvalidRequest => error.status() == Some(404),
        ModelErrorKind::Config | ModelErrorKind::Refused | ModelErrorKind::Truncated => false,
        _ => true,
    }
}
