//! One server over time: its session, which is replaced when it is lost, and its list of tools.
//!
//! Work that others must wait for runs in a task of its own. A run can be paused at any `await`, and
//! one that held a lock then would stop every other run that uses the server.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::handshake::{self, Opening};
use super::listing::{List, Listing};
use super::request::RequestError;
use super::session::Session;
use super::{McpError, McpErrorKind};
use crate::core::lock;

/// How often one start or one request may lead to a new OAuth token.
const MAX_AUTHORIZATIONS: u32 = 2;
/// Not every server can say that its tools have changed, so a list this old is read again.
const MAX_LIST_AGE: Duration = Duration::from_secs(5 * 60);
/// How long an agent's round waits for a list to be read again.
const RELIST_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    pub endpoint: Endpoint,
    current: Mutex<Current>,
    /// Held while the session is replaced, or the tools are listed.
    upkeep: tokio::sync::Mutex<()>,
    is_closed: watch::Sender<bool>,
}

struct Current {
    session: Arc<Session>,
    tools: Arc<Vec<Value>>,
    listed_at: Instant,
}

/// Counts the tokens that were fetched for one start or one request.
#[derive(Default)]
pub(super) struct Authorizations(u32);

impl Connection {
    /// Starts the server and lists its tools. The second value says why the list is incomplete.
    pub async fn open(endpoint: Endpoint) -> Result<(Arc<Self>, Option<McpError>), McpError> {
        let (current, warning) = start(&endpoint, Opening::Probe).await?;
        let connection = Self {
            endpoint,
            current: Mutex::new(current),
            upkeep: tokio::sync::Mutex::default(),
            is_closed: watch::Sender::new(false),
        };
        Ok((Arc::new(connection), warning))
    }

    pub fn name(&self) -> &str {
        &self.endpoint.name
    }

    /// The tools as last listed.
    pub fn tools(&self) -> Arc<Vec<Value>> {
        lock(&self.current).tools.clone()
    }

    fn last_session(&self) -> Arc<Session> {
        lock(&self.current).session.clone()
    }

    /// A session to send a request on. If the last one is lost, the server is started again.
    pub async fn session(self: &Arc<Self>) -> Result<Arc<Session>, McpError> {
        let last = self.last_session();
        if !*self.is_closed.borrow() && last.is_alive().await {
            return Ok(last);
        }
        let this = self.clone();
        self.in_own_task(async move {
            let _upkeep = this.upkeep.lock().await;
            // Another call may have replaced it meanwhile.
            if Arc::ptr_eq(&last, &this.last_session()) {
                tracing::info!("MCP server `{}`: starting a new session", this.name());
                if let Some(child) = &last.child {
                    // The new process may need a port or a file that the old one holds.
                    child.stop().await;
                }
                let (current, warning) = start(&this.endpoint, last.opening()).await?;
                if let Some(warning) = warning {
                    tracing::warn!("{warning}");
                }
                *lock(&this.current) = current;
            }
            Ok(this.last_session())
        })
        .await
    }

    /// Lists the tools again if they may have changed. If that fails, the last list stands. A server that
    /// has died is left so until it is called.
    pub async fn refresh_tools(self: &Arc<Self>) {
        let is_due = |current: &Current| {
            current.session.inbox.tools_changed.load(Ordering::Relaxed)
                || current.listed_at.elapsed() > MAX_LIST_AGE
        };
        // Another agent's refresh may be under way, and this one needs its result too.
        if !is_due(&lock(&self.current)) && self.upkeep.try_lock().is_ok() {
            return;
        }
        let this = self.clone();
        let refreshing = self.in_own_task(async move {
            let _upkeep = this.upkeep.lock().await;
            let session = this.last_session();
            if !is_due(&lock(&this.current)) || session.has_ended() {
                return Ok(());
            }
            session.inbox.tools_changed.store(false, Ordering::Relaxed);
            lock(&this.current).listed_at = Instant::now();
            match List::Tools.read(&session, this.endpoint.limits.start).await {
                Ok(Listing { items, cut_short }) => {
                    if let Some(fault) = cut_short {
                        tracing::warn!("{}", incomplete(&this.endpoint, &fault));
                    }
                    lock(&this.current).tools = Arc::new(items);
                }
                Err(fault) => {
                    // It is tried again in the next round, unless that would only wait as long again.
                    let is_worth_retrying = !matches!(fault, RequestError::Silent(_));
                    session.inbox.tools_changed.fetch_or(is_worth_retrying, Ordering::Relaxed);
                    tracing::warn!("{}", incomplete(&this.endpoint, &fault));
                }
            }
            Ok(())
        });
        let _ = tokio::time::timeout(RELIST_PATIENCE, refreshing).await;
    }

    /// Reads one of the server's other lists.
    pub async fn list(self: &Arc<Self>, list: List) -> Result<Vec<Value>, McpError> {
        let mut authorizations = Authorizations::default();
        loop {
            let session = self.session().await?;
            let fault = match list.read(&session, self.endpoint.limits.call.silence).await {
                Ok(Listing { mut items, cut_short: None }) => {
                    for item in &mut items {
                        self.endpoint.secrets.hide_in_json(item);
                    }
                    return Ok(items);
                }
                Ok(Listing { cut_short: Some(fault), .. }) | Err(fault) => fault,
            };
            self.recover(&list.method(), fault, &session, &mut authorizations).await?;
        }
    }

    /// Returns if the request `what` was refused for want of a token that is now there, so that it can be
    /// sent with that. Any other fault is the request's error.
    pub async fn recover(
        self: &Arc<Self>,
        what: &str,
        fault: RequestError,
        session: &Session,
        authorizations: &mut Authorizations,
    ) -> Result<(), McpError> {
        let Some(challenge) = authorizations.next(&self.endpoint, &fault) else {
            return Err(self.endpoint.request_error(what, fault, session.child.as_ref()).await);
        };
        let this = self.clone();
        self.in_own_task(async move { authorize(&this.endpoint, &challenge).await }).await
    }

    /// Runs `work` to its end even if the caller is paused or dropped, unless the connection is closed.
    async fn in_own_task<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, McpError>> + Send + 'static,
    ) -> Result<T, McpError> {
        let mut is_closed = self.is_closed.subscribe();
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = is_closed.wait_for(|is_closed| *is_closed) => None,
                result = work => Some(result),
            }
        });
        let closed = || Err(self.endpoint.error(McpErrorKind::Closed, "it has been closed"));
        task.await.ok().flatten().unwrap_or_else(closed)
    }

    pub async fn close(&self) {
        self.is_closed.send_replace(true);
        let _upkeep = self.upkeep.lock().await;
        self.last_session().close().await;
    }
}

impl Authorizations {
    /// The challenge to meet, if `fault` is one and may be met.
    fn next(&mut self, endpoint: &Endpoint, fault: &RequestError) -> Option<String> {
        let RequestError::Challenged(challenge) = fault else { return None };
        self.0 += 1;
        (endpoint.authorizer.is_some() && self.0 <= MAX_AUTHORIZATIONS).then(|| challenge.clone())
    }
}

async fn authorize(endpoint: &Endpoint, challenge: &str) -> Result<(), McpError> {
    let Some(authorizer) = &endpoint.authorizer else { return Ok(()) };
    Box::pin(authorizer.authorize(challenge)).await.map_err(|why| {
        endpoint.error(McpErrorKind::Unauthorized, &format!("authorization failed: {why}"))
    })
}

/// Opens a session and lists its tools. The time that a person takes to sign in is not counted.
async fn start(
    endpoint: &Endpoint,
    opening: Opening,
) -> Result<(Current, Option<McpError>), McpError> {
    let limit = endpoint.limits.start;
    let mut authorizations = Authorizations::default();
    loop {
        let began = Instant::now();
        let session = match Box::pin(handshake::open(endpoint, opening, limit)).await {
            Ok(session) => Arc::new(session),
            Err(failed) => match authorizations.next(endpoint, &failed.fault) {
                Some(challenge) => {
                    authorize(endpoint, &challenge).await?;
                    continue;
                }
                None => {
                    return Err(endpoint.start_error(failed.fault, failed.child.as_ref()).await);
                }
            },
        };
        session.subscribe().await;
        match List::Tools.read(&session, limit.saturating_sub(began.elapsed())).await {
            Ok(Listing { items, cut_short }) => {
                let current =
                    Current { session, tools: Arc::new(items), listed_at: Instant::now() };
                return Ok((current, cut_short.map(|fault| incomplete(endpoint, &fault))));
            }
            Err(fault) => match authorizations.next(endpoint, &fault) {
                Some(challenge) => authorize(endpoint, &challenge).await?,
                None => return Err(endpoint.start_error(fault, session.child.as_ref()).await),
            },
        }
    }
}

fn incomplete(endpoint: &Endpoint, fault: &RequestError) -> McpError {
    let (kind, why) = endpoint.describe("`tools/list`", fault);
    endpoint.error(kind, &format!("some of its tools may be missing: {why}"))
}
