//! A server that has been through the handshake.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rmcp::model::{
    ClientRequest, CustomRequest, PingRequest, ServerCapabilities, SubscriptionFilter,
};
use rmcp::service::{ServiceError, Subscription};
use rmcp::{Peer, RoleClient};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::child::{Child, GRACE};
use super::handshake::{Opening, Running};
use super::inbox::Inbox;
use super::request::{Pending, RequestError};
use crate::core::lock;

/// How long a server has for a ping, or to accept a subscription. After that, jianmu goes on without its answer.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// The pause before a subscription that has ended is asked for again.
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(5);

/// Dropping this value ends the session and kills the server, and on Unix its process group.
pub(super) struct Session {
    pub peer: Peer<RoleClient>,
    pub inbox: Arc<Inbox>,
    pub child: Option<Child>,
    running: Mutex<Option<Running>>,
    /// The task that keeps up the subscription to changes of the tools.
    subscription: Mutex<JoinSet<()>>,
    /// Whether the server answers pings. The first ping decides that.
    answers_pings: OnceLock<bool>,
}

impl Session {
    pub fn new(running: Running, inbox: Arc<Inbox>, child: Option<Child>) -> Self {
        Self {
            peer: running.peer().clone(),
            inbox,
            child,
            running: Mutex::new(Some(running)),
            subscription: Mutex::default(),
            answers_pings: OnceLock::new(),
        }
    }

    pub fn capabilities(&self) -> ServerCapabilities {
        self.peer.peer_info().map(|info| info.capabilities.clone()).unwrap_or_default()
    }

    /// The opening that worked.
    pub fn opening(&self) -> Opening {
        match self.peer.peer_info() {
            Some(info) if !info.protocol_version.has_initialize() => Opening::Discover,
            _ => Opening::Initialize,
        }
    }

    /// Whether the session is known to be over.
    pub fn has_ended(&self) -> bool {
        self.peer.is_transport_closed()
            || self.inbox.has_expired.load(Ordering::Relaxed)
            || self.child.as_ref().is_some_and(Child::has_exited)
    }

    /// Whether a call sent now would find the session there. A call that met a dying process or a lost
    /// session could not be sent again, so a ping meets them first.
    pub async fn is_alive(self: &Arc<Self>) -> bool {
        if self.has_ended() {
            return false;
        }
        let can_be_lost = self.child.is_some() || self.inbox.has_session_id.load(Ordering::Relaxed);
        // A server with one thread would answer only after the calls that it is working on.
        if !can_be_lost || self.inbox.is_busy() || self.answers_pings.get() == Some(&false) {
            return true;
        }
        let ping = match self.opening() {
            // Revision 2026-07-28 has no ping.
            Opening::Discover => CustomRequest::new("server/discover", Some(json!({}))).into(),
            _ => ClientRequest::PingRequest(PingRequest::default()),
        };
        let reply = Pending::result_of(self, ping, SHORT_WAIT).await;
        if matches!(reply, Err(RequestError::Closed | RequestError::Expired)) {
            return false;
        }
        self.answers_pings.get_or_init(|| !matches!(reply, Err(RequestError::Silent(_))));
        !self.has_ended()
    }

    /// Asks to be told when the tools change. Before revision 2026-07-28, servers say so unasked.
    pub async fn subscribe(&self) {
        let tools_change = self.capabilities().tools.and_then(|tools| tools.list_changed);
        if self.opening() == Opening::Discover && tools_change == Some(true) {
            let first = timeout(SHORT_WAIT, listen(&self.peer)).await.ok().and_then(Result::ok);
            let task = stay_subscribed(self.peer.clone(), self.inbox.clone(), first);
            lock(&self.subscription).spawn(task);
        }
    }

    pub async fn close(&self) {
        lock(&self.subscription).abort_all();
        // This closes the server's stdin, or deletes its HTTP session.
        let running = lock(&self.running).take();
        if let Some(mut running) = running {
            let _ = timeout(GRACE, running.close()).await;
        }
        if let Some(child) = &self.child {
            child.stop().await;
        }
    }
}

async fn listen(peer: &Peer<RoleClient>) -> Result<Subscription, ServiceError> {
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    peer.listen(filter).await
}

/// The notifications themselves reach the inbox by the transport.
async fn stay_subscribed(
    peer: Peer<RoleClient>,
    inbox: Arc<Inbox>,
    mut open: Option<Subscription>,
) {
    while !peer.is_transport_closed() {
        if let Some(subscription) = &mut open {
            while let Ok(Some(_)) = subscription.next().await {}
        }
        sleep(RESUBSCRIBE_PAUSE).await;
        open = match listen(&peer).await {
            Err(ServiceError::McpError(_)) => return,
            other => other.ok(),
        };
        if open.is_some() {
            // A change in between was missed.
            inbox.tools_changed.store(true, Ordering::Relaxed);
        }
    }
}
