//! A second model for when the first fails.

use async_trait::async_trait;

use super::attempts::Attempts;
use super::{DeltaSink, Model, ModelError, ModelErrorKind, ModelRequest, Provider, Reply};

impl Model {
    /// A model that asks `other` when this one has failed, and has used up its own retries.
    ///
    /// `other` is not asked after a refusal, a truncated reply, a mistake in the configuration or
    /// an invalid request (except a 404, which means that the model is gone). Each call starts with
    /// this model, whose name the pair keeps. Usage counts both.
    ///
    /// ```
    /// use jianmu::model::{Model, Scripted};
    ///
    /// let model = Model::new(Scripted::new()).fallback(Scripted::new().text("Here."));
    /// assert_eq!(model.name(), "scripted");
    /// ```
    #[must_use]
    pub fn fallback(self, other: impl Into<Self>) -> Self {
        Self::new(Fallback { first: self, second: other.into() })
    }
}

struct Fallback {
    first: Model,
    second: Model,
}

#[async_trait]
impl Provider for Fallback {
    fn name(&self) -> &str {
        self.first.name()
    }

    fn protocol(&self) -> &str {
        self.first.protocol()
    }

    async fn prepare(&self) -> Result<(), ModelError> {
        let first = self.first.prepare().await;
        first.or(self.second.prepare().await)
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let mut attempts = Attempts::new(deltas);
        let first_error = match self.first.answer(request, &mut |it| attempts.report(it)).await {
            Err(error) if another_model_may_mend(&error) => error,
            result => return result,
        };
        let (first, second) = (self.first.name(), self.second.name());
        tracing::warn!(model = first, fallback = second, error = %first_error, "falling back");
        attempts.write_off(&first_error);
        let result = self.second.answer(request, &mut |it| attempts.report(it)).await;
        attempts.conclude(result).map_err(|error| {
            error.noting(&format!("`{second}` stood in for `{first}`, which failed: {first_error}"))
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
