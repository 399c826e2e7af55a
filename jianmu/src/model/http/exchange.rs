//! One attempt at a reply, whatever the protocol.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use reqwest::Response;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::credentials::Pass;
use super::endpoint::quoted_header;
use super::failure::may_hold_error;
use super::limits::{StallClock, too_large};
use super::retry::Advice;
use super::sse::{Event, Framer, Remainder};
use super::{Endpoint, Secrets, error_in, reported_failure};
use crate::model::attempts::with_usage;
use crate::model::depth::parse_pruned;
use crate::model::{DeltaSink, Message, ModelError, ModelErrorKind, Reply, Usage};
use crate::text::shorten;

/// The data that ends a stream. Gateways append it in any protocol.
const END_MARK: &str = "[DONE]";

/// How long a body may stay open after its reply is over, before its connection is given up.
const LINGER: Duration = Duration::from_secs(1);

/// In characters. The name goes into traces.
const MAX_MODEL_NAME: usize = 200;

/// What an event did for the reply.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::model) enum Progress {
    None,
    /// It brought text, reasoning or part of a call.
    Token,
    /// Nothing follows it.
    End,
}

/// Builds a reply from one protocol's events.
pub(in crate::model) trait Decoder {
    /// Whether `[DONE]` says that the reply is over. If not, it is ignored.
    const HAS_END_MARK: bool;

    /// The names of events that say nothing new, and so are not even parsed.
    const SKIPPED_EVENTS: &[&str] = &[];

    /// What an event's data is read as. Any JSON must do.
    type Event: DeserializeOwned;

    /// Reads an event that is not an error at its top level.
    fn event(&mut self, data: Self::Event, deltas: DeltaSink<'_>) -> Result<Progress, ModelError>;

    /// Reads a body that is not a stream. Returns `false` if it is not a reply either.
    fn whole_reply(&mut self, body: Value, deltas: DeltaSink<'_>) -> Result<bool, ModelError>;

    /// Whether the server has said that the reply is over.
    fn is_finished(&self) -> bool;

    /// Whether the server may be at work on reasoning or a call that it will send only when that is whole.
    fn may_hold_back(&self) -> bool;

    fn usage(&self) -> Option<Usage>;

    /// The server's name for the model that answered.
    fn model(&self) -> Option<&str>;

    /// If the server has only paused, the request that goes on from `first`, the original one.
    fn resume(&mut self, _first: &[u8]) -> Result<Option<Value>, ModelError> {
        Ok(None)
    }

    /// The message of a reply that is over.
    fn take_message(&mut self, deltas: DeltaSink<'_>) -> Result<Message, ModelError>;
}

enum ReplyEnd {
    Over(Message),
    /// With the request that resumes it.
    Paused(Value),
}

impl Endpoint {
    /// Sends `body` and reads the reply. Dropping the future closes the connection.
    pub(super) async fn attempt<D: Decoder>(
        &self,
        body: &[u8],
        decoder: impl Fn(Secrets) -> D,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        if tokio::runtime::Handle::try_current().is_err() {
            let message = "calling a model server needs a Tokio runtime; use #[tokio::main]";
            return Err(ModelError::new(ModelErrorKind::Config, message));
        }
        let pass = StallClock::start(self.limits).wait(self.credentials.pass()).await;
        let pass = pass.map_err(|error| error.noting("it waited for `api_key_from`"))??;
        let mut decoder = decoder(pass.secrets.clone());
        let exchange = Exchange { endpoint: self, pass };
        let mut sequel = None;
        let result = loop {
            match exchange.run(body, sequel.as_deref(), &mut decoder, deltas).await {
                Ok(ReplyEnd::Paused(request)) => sequel = Some(request.to_string().into_bytes()),
                Ok(ReplyEnd::Over(message)) => {
                    let model = decoder.model().map(|name| shorten(name, MAX_MODEL_NAME));
                    break Ok(model.into_iter().fold(Reply::new(message), Reply::with_model));
                }
                Err(error) => break Err(error),
            }
        };
        with_usage(result, decoder.usage())
    }
}

/// Requests to an endpoint with one key.
struct Exchange<'a> {
    endpoint: &'a Endpoint,
    pass: Pass,
}

impl Exchange<'_> {
    /// One request and its response.
    async fn run(
        &self,
        first: &[u8],
        sequel: Option<&[u8]>,
        decoder: &mut impl Decoder,
        deltas: DeltaSink<'_>,
    ) -> Result<ReplyEnd, ModelError> {
        let Self { endpoint, pass } = self;
        let clock = StallClock::start(endpoint.limits);
        let mut response = clock.wait(endpoint.post(sequel.unwrap_or(first), pass)).await??;
        let (status, advice) = (response.status(), Advice::read(&response));
        let request_id = ["x-request-id", "request-id"]
            .into_iter()
            .find_map(|name| quoted_header(&response, name, &pass.secrets));

        let turn = if status.is_success() {
            let read = self.read(&mut response, clock, decoder, deltas).await;
            if read.is_ok() {
                drain(response);
            }
            read.and_then(|()| match decoder.resume(first)? {
                Some(request) => Ok(ReplyEnd::Paused(request)),
                None => reject_empty(decoder.take_message(deltas)?).map(ReplyEnd::Over),
            })
        } else {
            Err(endpoint.rejection(response, clock, &pass.secrets).await)
        };
        turn.map_err(|error| {
            let error = advice.attach(error).with_status(status.as_u16());
            request_id.into_iter().fold(error, ModelError::with_request_id)
        })
    }

    /// Feeds `decoder`. `Ok` means that the server marked the reply as over, in one way or another.
    async fn read<D: Decoder>(
        &self,
        response: &mut Response,
        mut clock: StallClock,
        decoder: &mut D,
        deltas: DeltaSink<'_>,
    ) -> Result<(), ModelError> {
        let endpoint = self.endpoint;
        let mut framer = Framer::new(endpoint.limits.event_bytes);
        let mut received = 0_usize;
        let interruption = loop {
            let chunk = match clock.wait(response.chunk()).await {
                Ok(Ok(Some(chunk))) => chunk,
                Ok(Ok(None)) => break None,
                Ok(Err(error)) => {
                    let what = "got only part of a reply from";
                    break Some(endpoint.transport_failure(
                        ModelErrorKind::Incomplete,
                        what,
                        error,
                    ));
                }
                Err(stall) => break Some(stall),
            };
            received = received.saturating_add(chunk.len());
            if received > endpoint.limits.reply_bytes {
                return Err(too_large("a reply", endpoint.limits.reply_bytes));
            }
            let mut input = &chunk[..];
            while let Some(event) = framer.next_event(&mut input)? {
                if event.data.trim() == END_MARK {
                    if D::HAS_END_MARK {
                        return Ok(());
                    }
                    continue;
                }
                if D::SKIPPED_EVENTS.contains(&event.name.as_str()) {
                    continue;
                }
                let was_finished = decoder.is_finished();
                let progress = decoder.event(self.parse_event(&event)?, deltas)?;
                match progress {
                    Progress::None => {}
                    Progress::Token => clock.token_arrived(decoder.may_hold_back())?,
                    Progress::End => return Ok(()),
                }
                if decoder.is_finished() && (progress == Progress::Token || !was_finished) {
                    clock.await_trailer();
                }
            }
        };

        match framer.finish() {
            Remainder::Nothing => {}
            Remainder::Event(event) if event.data.trim() == END_MARK => {
                if D::HAS_END_MARK {
                    return Ok(());
                }
            }
            Remainder::Event(event) => match self.parse_event(&event) {
                Ok(data) => _ = decoder.event(data, deltas)?,
                // Not JSON because it was cut short.
                Err(error) if error.kind() == ModelErrorKind::Protocol => {}
                Err(error) => return Err(error),
            },
            Remainder::Trailer(text) => {
                if let Some(error) = parse_pruned(&text).ok().as_ref().and_then(error_in) {
                    return Err(reported_failure(error, &self.pass.secrets));
                }
            }
            Remainder::PlainBody(body) => {
                return self.read_plain(&body, interruption, decoder, deltas);
            }
        }
        if decoder.is_finished() {
            return Ok(());
        }
        Err(interruption.unwrap_or_else(|| {
            let message =
                format!("the model server at {endpoint} hung up before the reply was over");
            ModelError::new(ModelErrorKind::Incomplete, message)
        }))
    }

    fn parse_event<T: DeserializeOwned>(&self, event: &Event) -> Result<T, ModelError> {
        let is_error = event.name == "error";
        // Only an event that may be an error, nests too deeply or repeats a key needs its whole tree.
        if !is_error
            && !may_hold_error(&event.data)
            && let Ok(data) = serde_json::from_str(&event.data)
        {
            return Ok(data);
        }
        // Skipping it could corrupt a call's arguments.
        let unreadable = |_| self.unexpected("an event that is not JSON", &event.data);
        let data = match parse_pruned(&event.data) {
            Err(_) if is_error => Value::from(event.data.as_str()),
            data => data.map_err(unreadable)?,
        };
        match error_in(&data).or(is_error.then_some(&data)) {
            Some(error) => Err(reported_failure(error, &self.pass.secrets)),
            None => T::deserialize(data).map_err(unreadable),
        }
    }

    fn read_plain(
        &self,
        text: &str,
        interruption: Option<ModelError>,
        decoder: &mut impl Decoder,
        deltas: DeltaSink<'_>,
    ) -> Result<(), ModelError> {
        let Ok(body) = parse_pruned(text) else {
            let what = "a body that is not JSON or an event stream";
            return Err(interruption.unwrap_or_else(|| self.unexpected(what, text)));
        };
        if let Some(error) = error_in(&body) {
            let failure = reported_failure(error, &self.pass.secrets);
            // A failed reply may still say what it used.
            let _ = decoder.whole_reply(body, &mut |_| {});
            Err(failure)
        } else if decoder.whole_reply(body, deltas)? {
            Ok(())
        } else {
            Err(self.unexpected("JSON that is not a reply", text))
        }
    }

    fn unexpected(&self, what: &str, text: &str) -> ModelError {
        let text = self.pass.secrets.quote(text);
        let message = format!("the model server at {} sent {what}: {text}", self.endpoint);
        ModelError::new(ModelErrorKind::Protocol, message)
    }
}

/// Reads the end of a body, which may follow the end mark. A connection is used again only after that.
fn drain(mut response: Response) {
    let has_ended = pin!(response.chunk()).poll(&mut Context::from_waker(Waker::noop())).is_ready();
    if !has_ended {
        tokio::spawn(tokio::time::timeout(LINGER, async move { response.chunk().await }));
    }
}

fn reject_empty(message: Message) -> Result<Message, ModelError> {
    if message.text().trim().is_empty() && message.tool_calls().is_empty() && !message.has_files() {
        let message = "the model's reply has no text and no tool calls";
        return Err(ModelError::new(ModelErrorKind::Empty, message));
    }
    Ok(message)
}
