//! What a server sends besides replies: progress, questions, and word that its tools have changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rmcp::model::{
    ClientConfig, ClientJsonRpcMessage, ClientNotification, ElicitRequestParams, ElicitResult,
    ElicitationAction, GetExtensions, GetMeta, ProgressToken, RequestId, ServerJsonRpcMessage,
    ServerNotification,
};
use rmcp::service::{InboundStreamOrigin, RequestContext};
use rmcp::transport::Transport;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::timeout;

/// How long a question waits for it to become clear which call it belongs to.
const ROUTING_PATIENCE: Duration = Duration::from_secs(10);
const MAX_QUEUED_QUESTIONS: usize = 16;

/// What is known of one session, from the messages that pass.
#[derive(Default)]
pub(super) struct Inbox {
    pub tools_changed: AtomicBool,
    /// Whether the HTTP server keeps a session, which it could lose.
    pub has_session_id: AtomicBool,
    pub has_expired: AtomicBool,
    /// Whether a slow server answered `server/discover` after it had been taken for an older one.
    pub discovered_late: AtomicBool,
    calls: watch::Sender<Calls>,
}

#[derive(Default)]
struct Calls {
    open: Vec<OpenCall>,
    /// How many have been given up while the server may still work on them.
    abandoned: u64,
    /// How many questions wait to be given to a call.
    unrouted: usize,
}

struct OpenCall {
    id: RequestId,
    token: Option<ProgressToken>,
    listener: Listener,
}

/// Where the progress and the questions of one request go. It travels in the request's extensions.
#[derive(Clone)]
pub(super) struct Listener {
    pub progress: Arc<Notify>,
    questions: mpsc::Sender<Question>,
    open_questions: Arc<AtomicUsize>,
}

impl Listener {
    pub fn new() -> (Self, mpsc::Receiver<Question>) {
        let (questions, receiver) = mpsc::channel(MAX_QUEUED_QUESTIONS);
        (Self { progress: Arc::default(), questions, open_questions: Arc::default() }, receiver)
    }

    fn is_asking(&self) -> bool {
        self.open_questions.load(Ordering::Relaxed) > 0
    }
}

/// A question that a server asks in the middle of a call, as revisions before 2026-07-28 do.
pub(super) struct Question {
    pub params: Value,
    /// It is closed when the server no longer waits. Dropping it cancels the question.
    pub answer: oneshot::Sender<Value>,
}

impl Inbox {
    pub fn is_busy(&self) -> bool {
        self.calls.borrow().open.iter().any(|call| !call.listener.questions.is_closed())
    }

    fn note_sent(&self, message: &ClientJsonRpcMessage) {
        match message {
            ClientJsonRpcMessage::Request(sent) => {
                let Some(listener) = sent.request.extensions().get::<Listener>() else { return };
                let token = sent.request.get_meta().get_progress_token();
                let call = OpenCall { id: sent.id.clone(), token, listener: listener.clone() };
                self.calls.send_modify(|calls| calls.open.push(call));
            }
            ClientJsonRpcMessage::Notification(sent) => {
                if let ClientNotification::CancelledNotification(cancelled) = &sent.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    self.calls.send_modify(|calls| calls.abandoned += 1);
                    self.forget(id);
                }
            }
            _ => {}
        }
    }

    fn note_received(&self, message: &ServerJsonRpcMessage) {
        match message {
            ServerJsonRpcMessage::Response(response) => self.forget(&response.id),
            ServerJsonRpcMessage::Error(error) => error.id.iter().for_each(|id| self.forget(id)),
            ServerJsonRpcMessage::Notification(received) => match &received.notification {
                ServerNotification::ToolListChangedNotification(_) => {
                    self.tools_changed.store(true, Ordering::Relaxed);
                }
                ServerNotification::ProgressNotification(progress) => {
                    let token = Some(&progress.params.progress_token);
                    let calls = self.calls.borrow();
                    if let Some(call) = calls.open.iter().find(|call| call.token.as_ref() == token)
                    {
                        call.listener.progress.notify_one();
                    }
                }
                _ => {}
            },
            ServerJsonRpcMessage::Request(_) => {}
        }
    }

    /// Takes a request off the list of those that wait for their reply.
    pub fn forget(&self, id: &RequestId) {
        self.calls.send_modify(|calls| calls.open.retain(|call| call.id != *id));
    }

    /// The call that a question belongs to. Only an HTTP response stream says so. Otherwise it is the one
    /// call that was open, and not asking already, when the question came, or the last of them to stay open.
    ///
    /// A wrong guess could show one user's question to another, so when in doubt there is none.
    async fn asker(&self, origin: Option<&InboundStreamOrigin>) -> Option<Listener> {
        let mut changes = self.calls.subscribe();
        let (candidates, abandoned) = {
            let calls = changes.borrow();
            let could_ask = |call: &&OpenCall| match origin {
                Some(InboundStreamOrigin::OutboundRequest(id)) => call.id == *id,
                _ => !call.listener.is_asking(),
            };
            let candidates = calls.open.iter().filter(could_ask).map(|call| call.id.clone());
            (Vec::from_iter(candidates), calls.abandoned)
        };
        let remaining = |calls: &Calls| {
            let open = calls.open.iter().filter(|call| candidates.contains(&call.id));
            Vec::from_iter(open.map(|call| call.listener.clone()))
        };
        if candidates.len() <= 1 {
            return remaining(&changes.borrow()).pop();
        }

        // If every suspect waits for an answer, none will end, so the last question to come is refused.
        let mut is_hopeless = false;
        self.calls.send_modify(|calls| {
            calls.unrouted += 1;
            is_hopeless = calls.unrouted >= candidates.len();
        });
        let mut asker = None;
        if !is_hopeless {
            let narrowed = changes.wait_for(|calls| remaining(calls).len() <= 1);
            if let Ok(Ok(calls)) = timeout(ROUTING_PATIENCE, narrowed).await
                && calls.abandoned == abandoned
            {
                asker = remaining(&calls).pop();
            }
        }
        self.calls.send_modify(|calls| calls.unrouted -= 1);
        asker
    }
}

/// Shows the [`Inbox`] each message of a transport. rmcp's own callbacks run in tasks of their own, so
/// through them a change of tools could be noticed only after the reply that followed it.
pub(super) struct Observed<T> {
    pub transport: T,
    pub inbox: Arc<Inbox>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Observed<T> {
    type Error = T::Error;

    fn name() -> std::borrow::Cow<'static, str> {
        "to the server".into()
    }

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inbox.note_sent(&message);
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.transport.receive().await.inspect(|message| self.inbox.note_received(message))
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}

/// Answers a server's requests.
pub(super) struct Handler {
    pub info: ClientConfig,
    pub inbox: Arc<Inbox>,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        self.info.clone()
    }

    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let refusal = || {
            let why = "the client cannot tell which of its calls this question belongs to";
            ErrorData::invalid_request(why, None)
        };
        let listener = self.inbox.asker(context.extensions.get()).await.ok_or_else(refusal)?;
        let (answer, answered) = oneshot::channel();
        let question = Question { params: json!(params), answer };
        listener.open_questions.fetch_add(1, Ordering::Relaxed);
        let mut result = None;
        if listener.questions.try_send(question).is_ok() {
            result = context.ct.run_until_cancelled(answered).await.and_then(Result::ok);
        }
        listener.open_questions.fetch_sub(1, Ordering::Relaxed);
        let result = result.and_then(|result| serde_json::from_value(result).ok());
        Ok(result.unwrap_or_else(|| ElicitResult::new(ElicitationAction::Cancel)))
    }
}
