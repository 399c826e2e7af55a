//! Streamable HTTP. Each caller has a service of its own, so that no caller can use another's session.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Router};
use rmcp::transport::streamable_http_server::session::SessionManager;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use super::{Handler, McpTools};
use crate::core::lock;
use crate::serve::Server;
use crate::serve::guard::Caller;
use crate::serve::refusal::Refusal;

const SESSION: &str = "mcp-session-id";
const MAX_BODY_BYTES: usize = 4 << 20;

struct Endpoint {
    server: Server,
    tools: McpTools,
    services: Mutex<HashMap<String, Arc<Service>>>,
}

struct Service {
    http: StreamableHttpService<Handler, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
}

pub(super) fn routes<S>(server: Server, tools: McpTools) -> Router<S> {
    let endpoint = Endpoint { server, tools, services: Mutex::default() };
    Router::new().route("/", any(serve)).with_state(Arc::new(endpoint))
}

impl Endpoint {
    fn service_of(&self, caller: String) -> Arc<Service> {
        let services = &mut *lock(&self.services);
        if services.len() == services.capacity() {
            let is_unused =
                |it: &Service| it.sessions.sessions.try_read().is_ok_and(|all| all.is_empty());
            services.retain(|_, service| Arc::strong_count(service) > 1 || !is_unused(service));
            services.reserve(services.len());
        }
        let make = |caller: &String| {
            let (server, tools, caller) = (self.server.clone(), self.tools.clone(), caller.clone());
            let handler = move || Ok(Handler::new(server.clone(), tools.clone(), caller.clone()));
            // The guard has checked the origin, and the host is for the function that names the caller to check.
            let config = StreamableHttpServerConfig::default()
                .disable_allowed_hosts()
                .with_max_request_body_bytes(MAX_BODY_BYTES);
            let sessions = Arc::<LocalSessionManager>::default();
            Arc::new(Service {
                http: StreamableHttpService::new(handler, sessions.clone(), config),
                sessions,
            })
        };
        services.entry(caller).or_insert_with_key(make).clone()
    }
}

async fn serve(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(Caller(caller)): Extension<Caller>,
    request: Request,
) -> Response {
    let (service, limit) = (endpoint.service_of(caller), endpoint.server.limits.streams);
    let is_in_session = request.headers().contains_key(SESSION);
    let response = service.http.handle(request).await;
    let opened =
        response.headers().get(SESSION).and_then(|id| id.to_str().ok()).filter(|_| !is_in_session);
    if let Some(session) = opened
        && service.sessions.sessions.read().await.len() > limit
    {
        // It fails only if the session has ended already.
        let _ = service.sessions.close_session(&session.into()).await;
        let why = format!("a caller may have {limit} sessions; an idle one ends after 5 minutes");
        return Refusal::new(StatusCode::TOO_MANY_REQUESTS, why).into_response(&endpoint.server);
    }
    response.map(Body::new)
}
