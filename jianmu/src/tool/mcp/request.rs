//! One request, from when it is sent until its reply comes or its time is up.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{
    CancelledNotificationParam, ClientRequest, ErrorCode, GetExtensions, ServerResult,
};
use rmcp::service::{PeerRequestOptions, RequestHandle, ServiceError};
use rmcp::transport::AuthError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

use super::child::watching;
use super::inbox::{Listener, Question};
use super::session::Session;
use super::wire::http::DENIED;
use super::wire::message::{TOO_LARGE, UNREADABLE};
use crate::core::failure::error_chain;

/// Why a request has no result.
#[derive(Debug)]
pub(super) enum RequestError {
    /// There was neither a reply nor progress for this long.
    Silent(Duration),
    /// There was progress, but no reply in this time.
    Overdue(Duration),
    Closed,
    /// The server no longer knows the session, so it refused the request.
    Expired,
    /// The server refused the request with this `WWW-Authenticate` header, which OAuth can meet.
    Challenged(String),
    /// The server refused the request's credentials, and offers no way to get better ones.
    Denied(String),
    TooLarge,
    Unreadable(String),
    NoSuchMethod(String),
    /// The HTTP connection failed after it was made.
    Broken(String),
    Failed(String),
}

impl RequestError {
    /// Whether the server may have run the request, with a result that did not reach us.
    pub fn may_have_acted(&self) -> bool {
        use RequestError::{Broken, Closed, Overdue, Silent, TooLarge, Unreadable};
        matches!(self, Silent(_) | Overdue(_) | Closed | Broken(_) | TooLarge | Unreadable(_))
    }

    pub fn of_transport(error: &(dyn Error + Send + Sync + 'static)) -> Self {
        let Some(error) = error.downcast_ref::<StreamableHttpError<reqwest::Error>>() else {
            // A pipe to a process can only break.
            return Self::Closed;
        };
        if let Some(challenge) = error.auth_challenge() {
            return Self::Challenged(challenge.to_owned());
        }
        match error {
            StreamableHttpError::SessionExpired => Self::Expired,
            StreamableHttpError::TransportChannelClosed => Self::Closed,
            StreamableHttpError::Io(error) if error.kind() == DENIED => {
                Self::Denied(error.to_string())
            }
            // The authorization server has forgotten the client, which must register again.
            StreamableHttpError::Auth(AuthError::TokenRefreshFailed(why))
                if why.contains("invalid_client") =>
            {
                Self::Challenged(String::new())
            }
            StreamableHttpError::Client(error) if error.is_connect() || error.is_redirect() => {
                Self::Failed(error_chain(error))
            }
            StreamableHttpError::Client(error) => Self::Broken(error_chain(error)),
            StreamableHttpError::UnexpectedServerResponse(why) => Self::Failed(why.to_string()),
            other => Self::Failed(error_chain(other)),
        }
    }

    pub fn of_reply(error: &rmcp::ErrorData) -> Self {
        match error.code.0 {
            TOO_LARGE => Self::TooLarge,
            UNREADABLE => Self::Unreadable(error.message.to_string()),
            _ if error.code == ErrorCode::METHOD_NOT_FOUND => {
                Self::NoSuchMethod(error.message.to_string())
            }
            code => {
                let data = error.data.as_ref().map(|data| format!(" {data}")).unwrap_or_default();
                Self::Failed(format!("{}{data} (error {code})", error.message))
            }
        }
    }
}

impl From<ServiceError> for RequestError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::TransportClosed => Self::Closed,
            ServiceError::TransportSend(error) => Self::of_transport(&*error.error),
            ServiceError::McpError(error) => Self::of_reply(&error),
            other => Self::Failed(error_chain(&other)),
        }
    }
}

/// How long a request may take. Time during which the server waits for an answer does not count.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeLimits {
    /// Since it was sent, or since its last progress.
    pub silence: Duration,
    pub total: Duration,
}

impl TimeLimits {
    /// A limit that progress does not extend.
    pub fn fixed(limit: Duration) -> Self {
        Self { silence: limit, total: limit }
    }
}

/// What a server does next about a request.
pub(super) enum Event {
    Result(Value),
    Question(Question),
}

/// A request that has been sent. Dropping it before its reply tells the server to cancel it.
pub(super) struct Pending {
    session: Arc<Session>,
    handle: RequestHandle<RoleClient>,
    progress: Arc<Notify>,
    questions: mpsc::Receiver<Question>,
    limits: TimeLimits,
    waited: Duration,
    has_ended: bool,
}

impl Pending {
    pub async fn send(
        session: Arc<Session>,
        mut request: ClientRequest,
        limits: TimeLimits,
    ) -> Result<Self, RequestError> {
        let (listener, questions) = Listener::new();
        let progress = listener.progress.clone();
        // Only these may be met with a question.
        if matches!(request.method(), "tools/call" | "resources/read" | "prompts/get") {
            request.extensions_mut().insert(listener);
        }
        let options = PeerRequestOptions::no_options();
        let handle = session.peer.send_request_with_option(request, options).await?;
        let waited = Duration::ZERO;
        Ok(Self { session, handle, progress, questions, limits, waited, has_ended: false })
    }

    /// Sends a request that the server has no cause to ask about, and waits for its result.
    pub async fn result_of(
        session: &Arc<Session>,
        request: ClientRequest,
        limit: Duration,
    ) -> Result<Value, RequestError> {
        let mut pending = Self::send(session.clone(), request, TimeLimits::fixed(limit)).await?;
        loop {
            if let Event::Result(result) = pending.next().await? {
                return Ok(result);
            }
        }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// Waits for the result or a question, within the time limits.
    pub async fn next(&mut self) -> Result<Event, RequestError> {
        let TimeLimits { silence, total } = self.limits;
        loop {
            let time_left = total.saturating_sub(self.waited);
            let began = Instant::now();
            let reply = watching(self.session.child.as_ref(), &mut self.handle.rx);
            // The reply goes first: a run that was paused finds both it and the end of its time.
            let event = tokio::select! {
                biased;
                reply = reply => {
                    self.has_ended = true;
                    return result_in(reply.ok()).map(Event::Result);
                }
                Some(question) = self.questions.recv() => Some(Event::Question(question)),
                () = self.progress.notified(), if !time_left.is_zero() => None,
                () = sleep(silence.min(time_left)) => {
                    let was_extended = time_left < silence && total > silence;
                    return Err(if was_extended { RequestError::Overdue(total) } else { RequestError::Silent(silence) });
                }
            };
            self.waited += began.elapsed().min(silence);
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    /// Waits for the result with no limit, as while the server waits for an answer.
    pub async fn result(&mut self) -> Result<Value, RequestError> {
        let reply = (&mut self.handle.rx).await;
        self.has_ended = true;
        result_in(reply.ok())
    }
}

fn result_in(reply: Option<Result<ServerResult, ServiceError>>) -> Result<Value, RequestError> {
    Ok(json!(reply.ok_or(RequestError::Closed)??))
}

impl Drop for Pending {
    fn drop(&mut self) {
        let id = self.handle.id.clone();
        if self.has_ended {
            return self.session.inbox.forget(&id);
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let peer = self.session.peer.clone();
        let reason = "the client no longer waits for it".to_owned();
        let cancelled = CancelledNotificationParam::new(Some(id), Some(reason));
        runtime.spawn(async move { peer.notify_cancelled(cancelled).await });
    }
}
