//! Starts a server, and finds the revision of the protocol that both sides speak.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitationCapability, ErrorCode, FormElicitationCapability,
    Implementation, ProtocolVersion, UrlElicitationCapability,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use tokio::time::{Instant, timeout};

use super::child::{Child, watching};
use super::endpoint::Endpoint;
use super::inbox::{Handler, Inbox, Observed};
use super::request::RequestError;
use super::server::{Server, StdioServer};
use super::session::Session;
use super::wire::http::HttpClient;
use super::wire::stdio::StdioTransport;
use crate::core::failure::error_chain;

/// How long a child process has to answer `server/discover`, before it is taken for an older server.
const PROBE_PATIENCE: Duration = Duration::from_secs(4);

pub(super) type Running = RunningService<RoleClient, Handler>;

/// How a session begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    /// With `server/discover`, and then with `initialize` if the server does not know that.
    Probe,
    /// With `server/discover`, as from revision 2026-07-28.
    Discover,
    /// With `initialize`, as up to revision 2025-11-25.
    Initialize,
}

/// A start that failed, with the process, whose last words the error will need.
pub(super) struct Failed {
    pub fault: RequestError,
    pub child: Option<Child>,
    /// The opening that may fare better.
    other: Option<Opening>,
}

/// Opens a session within `limit`. A server that cannot take the first opening is started once more,
/// because some older servers exit at a method that they do not know.
pub(super) async fn open(
    endpoint: &Endpoint,
    opening: Opening,
    limit: Duration,
) -> Result<Session, Failed> {
    let began = Instant::now();
    let other = match attempt(endpoint, opening, limit).await {
        Err(Failed { other: Some(other), .. }) => other,
        settled => return settled,
    };
    attempt(endpoint, other, limit.saturating_sub(began.elapsed())).await
}

async fn attempt(
    endpoint: &Endpoint,
    opening: Opening,
    limit: Duration,
) -> Result<Session, Failed> {
    let unusable = |why| Failed { fault: RequestError::Failed(why), child: None, other: None };
    let inbox = Arc::<Inbox>::default();
    let max_bytes = endpoint.limits.message_bytes;
    let mut child = None;
    let served = match &endpoint.server {
        Server::Stdio(server) => {
            let (process, stdout, stdin) =
                Child::spawn(server).map_err(|error| unusable(cannot_run(server, &error)))?;
            let patience = match opening {
                Opening::Probe => PROBE_PATIENCE.min(limit / 3),
                _ => Duration::MAX,
            };
            let transport =
                StdioTransport::new((stdout, stdin), max_bytes, patience, inbox.clone());
            let serving = watching(Some(child.insert(process)), serve(transport, opening, &inbox));
            timeout(limit, serving).await
        }
        Server::Http(server) => {
            let secrets = endpoint.secrets.clone();
            let (client, config) =
                HttpClient::new(server, max_bytes, inbox.clone(), secrets).map_err(unusable)?;
            if let Some(authorizer) = &endpoint.authorizer {
                let client = authorizer.wrap(client).await.map_err(unusable)?;
                let transport = StreamableHttpClientTransport::with_client(client, config);
                timeout(limit, serve(transport, opening, &inbox)).await
            } else {
                let transport = StreamableHttpClientTransport::with_client(client, config);
                timeout(limit, serve(transport, opening, &inbox)).await
            }
        }
    };
    match served {
        Ok(Ok(running)) => Ok(Session::new(running, inbox, child)),
        Ok(Err(error)) => {
            let other = other_opening(opening, &error, &inbox);
            let fault = fault_of(*error);
            let is_about_access =
                matches!(fault, RequestError::Challenged(_) | RequestError::Denied(_));
            Err(Failed { fault, child, other: other.filter(|_| !is_about_access) })
        }
        Err(_) => Err(Failed { fault: RequestError::Silent(limit), child, other: None }),
    }
}

async fn serve(
    transport: impl Transport<RoleClient> + 'static,
    opening: Opening,
    inbox: &Arc<Inbox>,
) -> Result<Running, Box<ClientInitializeError>> {
    let mut capabilities = ClientCapabilities::default();
    let elicitation = ElicitationCapability::new()
        .with_form(FormElicitationCapability::new())
        .with_url(UrlElicitationCapability::new());
    capabilities.elicitation = Some(elicitation);
    let info =
        ClientConfig::new(capabilities, Implementation::new("jianmu", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let mode = match opening {
        Opening::Probe => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
        Opening::Discover => ClientLifecycleMode::Discover { preferred_versions },
        Opening::Initialize => ClientLifecycleMode::Initialize,
    };
    let handler = Handler { info, inbox: inbox.clone() };
    let transport = Observed { transport, inbox: inbox.clone() };
    // Boxed, because rmcp's future is several kilobytes.
    Ok(Box::pin(serve_client_with_lifecycle(handler, transport, mode)).await?)
}

fn other_opening(tried: Opening, error: &ClientInitializeError, inbox: &Inbox) -> Option<Opening> {
    use ClientInitializeError::{JsonRpcError, LegacyFallbackFailed, NoCompatibleProtocolVersion};
    if tried != Opening::Probe {
        // The server may have been replaced by one of another revision.
        return Some(Opening::Probe);
    }
    if inbox.discovered_late.load(Ordering::Relaxed) {
        return Some(Opening::Discover);
    }
    match error {
        LegacyFallbackFailed { fallback, .. } => match &**fallback {
            JsonRpcError(error) if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => {
                Some(Opening::Discover)
            }
            _ => Some(Opening::Initialize),
        },
        NoCompatibleProtocolVersion { server_supported, .. } => server_supported
            .iter()
            .any(ProtocolVersion::has_initialize)
            .then_some(Opening::Initialize),
        _ => Some(Opening::Initialize),
    }
}

fn fault_of(error: ClientInitializeError) -> RequestError {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => fault_of(*fallback),
        ClientInitializeError::TransportError { error, .. } => {
            RequestError::of_transport(&*error.error)
        }
        ClientInitializeError::ConnectionClosed(_) => RequestError::Closed,
        ClientInitializeError::JsonRpcError(error) => RequestError::of_reply(&error),
        ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. } => {
            let revisions = Vec::from_iter(server_supported.iter().map(ProtocolVersion::as_str));
            let revisions = revisions.join(", ");
            RequestError::Failed(format!(
                "no revision of the protocol was agreed; it offers: {revisions}"
            ))
        }
        other => RequestError::Failed(error_chain(&other)),
    }
}

fn cannot_run(server: &StdioServer, error: &std::io::Error) -> String {
    let place = server.cwd.as_ref().map(|cwd| format!(" in `{}`", cwd.display()));
    format!("cannot run `{}`{}: {error}", server.command.display(), place.unwrap_or_default())
}
