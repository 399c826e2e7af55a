//! The handle through which a provider is called.

use std::fmt;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tracing::Instrument;

use super::attempts::{usage_of, with_usage};
use super::depth::MAX_DEPTH;
use super::fallback::Pair;
use super::json_answer::find_json;
use super::span::CallSpan;
use super::thought::{ThoughtFilter, after_thought};
use super::{DeltaSink, ModelError, ModelErrorKind, ModelRequest, Prices, Provider, Reply};

/// Says whether a call's span is to hold its messages.
pub(super) type WantsContent<'a> = &'a (dyn Fn() -> bool + Sync);

/// A language model that agents can call. It is a shared handle to a [`Provider`], and is cheap to clone.
///
/// Get one from `Model::from_env`, or pass any provider to [`Model::new`]: a client such as `OpenAi` or
/// `Anthropic`, or a [`Scripted`](super::Scripted) model in a test. Then give it to
/// [`Agent::new`](crate::agent::Agent::new), or call it directly with [`complete`](Self::complete).
#[derive(Clone)]
pub struct Model {
    backend: Backend,
    prices: Option<Prices>,
    /// A permit for each call that may be under way.
    permits: Option<Arc<Semaphore>>,
    window: Option<u64>,
}

#[derive(Clone)]
enum Backend {
    One(Arc<dyn Provider>),
    Pair(Arc<Pair>),
}

impl Model {
    /// Wraps `provider`.
    pub fn new(provider: impl Provider) -> Self {
        Self {
            backend: Backend::One(Arc::new(provider)),
            prices: None,
            permits: None,
            window: None,
        }
    }

    pub(super) fn of_pair(pair: Pair) -> Self {
        Self { backend: Backend::Pair(Arc::new(pair)), prices: None, permits: None, window: None }
    }

    /// Sets the model's prices, so that each call's [`Usage`](super::Usage) has a cost.
    ///
    /// Give a model and its [`fallback`](Self::fallback) their prices before they are joined. Prices
    /// that are given to the pair apply to both.
    #[must_use]
    pub fn prices(self, prices: Prices) -> Self {
        Self { prices: Some(prices), ..self }
    }

    /// Lets `limit` calls be under way at once, in this model and the clones made from it afterwards.
    ///
    /// Other calls wait their turn, in order. A call keeps its place while it waits to retry. With a
    /// limit of 0, every call fails.
    #[must_use]
    pub fn max_concurrent_calls(self, limit: usize) -> Self {
        let permits = Semaphore::new(limit.min(Semaphore::MAX_PERMITS));
        if limit == 0 {
            permits.close();
        }
        Self { permits: Some(Arc::new(permits)), ..self }
    }

    /// Sets how many tokens the model's context window holds, for the prompt and the reply together.
    ///
    /// An agent then compacts its chat before that is full. Without this, it does so after the first overflow.
    #[must_use]
    pub fn context_window(self, tokens: u64) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// The context window that this model, or the first of a pair, has been given.
    pub(crate) fn given_window(&self) -> Option<u64> {
        match &self.backend {
            Backend::Pair(pair) => self.window.or_else(|| pair.first.given_window()),
            Backend::One(_) => self.window,
        }
    }

    /// Whether its server may be one that drops a part of a long prompt, and says nothing.
    pub(crate) fn may_cut_prompts(&self) -> bool {
        match &self.backend {
            Backend::One(provider) => matches!(provider.protocol(), "openai" | "anthropic"),
            Backend::Pair(pair) => pair.first.may_cut_prompts() || pair.second.may_cut_prompts(),
        }
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        match &self.backend {
            Backend::One(provider) => provider.name(),
            Backend::Pair(pair) => pair.first.name(),
        }
    }

    /// `usage`, with its cost at the prices of this model, or of the first of a pair.
    pub(crate) fn priced(&self, usage: super::Usage) -> super::Usage {
        match (self.prices, &self.backend) {
            (Some(prices), _) => prices.apply(usage),
            (None, Backend::Pair(pair)) => pair.first.priced(usage),
            (None, Backend::One(_)) => usage,
        }
    }

    /// The name of this model, or of a fallback of it, if that has no prices.
    pub(crate) fn without_prices(&self) -> Option<&str> {
        match &self.backend {
            _ if self.prices.is_some() => None,
            Backend::One(provider) => Some(provider.name()),
            Backend::Pair(pair) => pair.first.without_prices().or(pair.second.without_prices()),
        }
    }

    /// Downloads and loads a local model, which its first call would otherwise do. For others it does nothing.
    ///
    /// # Errors
    ///
    /// If the model cannot be had, or is not supported.
    pub async fn prepare(&self) -> Result<(), ModelError> {
        match &self.backend {
            Backend::One(provider) => provider.prepare().await,
            Backend::Pair(pair) => pair.prepare().await,
        }
    }

    /// Checks `request` and has the provider answer it. Dropping the future abandons the call.
    ///
    /// # Errors
    ///
    /// The provider's, or [`InvalidRequest`](ModelErrorKind::InvalidRequest) with nothing
    /// sent: a call has no result, a result has no call, or a tool or setting is invalid.
    /// [`TooLarge`](ModelErrorKind::TooLarge) if the reply's provider data is too deep to store.
    pub async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        self.traced(request, deltas, &|| false).await
    }

    /// As `complete`, with content in the call's span if that is wanted.
    pub(crate) async fn traced(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
        wants_content: WantsContent<'_>,
    ) -> Result<Reply, ModelError> {
        let misconfigured = |flaw: &str| {
            ModelError::new(
                ModelErrorKind::Config,
                format!("the model `{}` has {flaw}", self.name()),
            )
        };
        if self.prices.is_some_and(|prices| !prices.are_valid()) {
            return Err(misconfigured("a price that is negative, or not a finite number"));
        }
        let _permit = match &self.permits {
            Some(permits) => Some(
                permits.acquire().await.map_err(|_| misconfigured("`max_concurrent_calls(0)`"))?,
            ),
            None => None,
        };
        let result = match &self.backend {
            Backend::One(provider) => {
                let call = CallSpan::new(&**provider, &request, wants_content);
                let result =
                    answer(&**provider, request, deltas).instrument(call.span.clone()).await;
                call.end(&result);
                result
            }
            Backend::Pair(pair) => pair.complete(request, deltas, wants_content).await,
        };
        let priced = self.prices.zip(usage_of(&result)).map(|(prices, usage)| prices.apply(usage));
        with_usage(result, priced)
    }
}

async fn answer(
    provider: &dyn Provider,
    request: ModelRequest<'_>,
    deltas: DeltaSink<'_>,
) -> Result<Reply, ModelError> {
    request.check()?;
    let mut filter = ThoughtFilter::new(deltas);
    let reply = provider.complete(request, &mut |delta| filter.report(delta)).await?;
    filter.finish(reply.message().text());
    let usage = reply.usage();
    with_usage(tidy(reply, request), usage)
}

/// Leaves only the answer in the reply's text, and refuses a reply that cannot be used.
fn tidy(mut reply: Reply, request: ModelRequest<'_>) -> Result<Reply, ModelError> {
    if reply.message().provider_data_is_too_deep() {
        let message = format!("the reply holds data nested more than {MAX_DEPTH} levels deep");
        return Err(ModelError::new(ModelErrorKind::TooLarge, message));
    }
    if let Some(answer) = after_thought(reply.message().text()).map(str::to_owned) {
        let message = reply.message();
        if answer.is_empty() && message.tool_calls().is_empty() && !message.has_files() {
            let message = "the model's reply has reasoning, but no text and no tool calls";
            return Err(ModelError::new(ModelErrorKind::Empty, message));
        }
        reply = reply.with_text(answer);
    }
    // A model that was only told of the schema may put the JSON in a fence or a sentence.
    let text = reply.message().text();
    if request.undescribed_schema().is_some()
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err()
        && let Ok(json) = find_json(text, |value| Ok(value.to_string()))
    {
        reply = reply.with_text(json);
    }
    Ok(reply)
}

impl<P: Provider> From<P> for Model {
    fn from(provider: P) -> Self {
        Self::new(provider)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name()).finish()
    }
}
