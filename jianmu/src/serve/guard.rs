//! What every request passes before it reaches a route: its origin, its caller, and that caller's limits.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, DefaultBodyLimit, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures_util::StreamExt;

use super::Server;
use super::limits::{MAX_BODY_BYTES, Permit, check_name};
use super::refusal::Refusal;

/// Who has sent a request. The guard puts it among the request's extensions.
#[derive(Clone)]
pub(super) struct Caller(pub String);

/// For [`Server::new`]: one user with no login, whose name is `local`.
///
/// It takes only requests that come straight from this machine, to `localhost` or a loopback address. It learns that
/// from [`listen`](super::listen), and refuses all requests without it.
pub async fn local_user(request: Parts) -> Option<String> {
    let ConnectInfo(peer) = request.extensions.get::<ConnectInfo<SocketAddr>>()?;
    // Any other name could be one that a foreign page has pointed here.
    let host = host(&request)?.parse::<Authority>().ok()?;
    let is_own_name = match host.host().trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host.host().eq_ignore_ascii_case("localhost"),
    };
    let is_proxied =
        ["forwarded", "x-forwarded-for"].iter().any(|it| request.headers.contains_key(*it));
    (peer.ip().to_canonical().is_loopback() && is_own_name && !is_proxied)
        .then(|| "local".to_owned())
}

fn host(request: &Parts) -> Option<&str> {
    match request.headers.get(header::HOST) {
        Some(host) => host.to_str().ok(),
        None => request.uri.authority().map(Authority::as_str),
    }
}

impl Server {
    pub(super) fn guarded<S: Clone + Send + Sync + 'static>(&self, routes: Router<S>) -> Router<S> {
        routes
            .route_layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .route_layer(from_fn_with_state(Arc::new(self.clone()), guard))
    }

    fn check_origin(&self, request: &Parts) -> Result<(), Refusal> {
        let Some(origin) = request.headers.get(header::ORIGIN) else { return Ok(()) };
        let origin = origin.to_str().unwrap_or_default();
        let is_own = origin.split_once("://").is_some_and(|(_, name)| Some(name) == host(request));
        if is_own || self.origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin)) {
            return Ok(());
        }
        Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "this server takes no requests from pages of that origin",
        ))
    }

    async fn admit(&self, request: &mut Parts) -> Result<Permit, Refusal> {
        self.check_origin(request)?;
        let caller = (self.identify)(request.clone()).await;
        let caller = caller
            .ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "the caller is not known"))?;
        check_name("a caller's name", &caller)?;
        let permit = self.usage.admit(&caller, self.limits)?;
        request.extensions.insert(Caller(caller));
        Ok(permit)
    }
}

async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let mut response = match server.admit(&mut head).await {
        Ok(permit) => holding(permit, next.run(Request::from_parts(head, body)).await),
        Err(refusal) => refusal.into_response(&server),
    };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store, no-transform"));
    response
}

/// Makes a stream of events hold `permit` until it ends.
fn holding(permit: Permit, mut response: Response) -> Response {
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
        return response;
    }
    // Without it, nginx holds the pieces back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response.map(|body| Body::from_stream(body.into_data_stream().inspect(move |_| _ = &permit)))
}
