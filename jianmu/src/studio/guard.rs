//! Who may use Studio: whoever has the token, from its own page.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) struct Guard {
    address: SocketAddr,
    /// The secret, which is the first segment of every path. It is not a cookie, because a browser sends a
    /// cookie to every port of the host.
    pub token: String,
}

impl Guard {
    pub fn new(address: SocketAddr) -> std::io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
        Ok(Self { address, token: format!("{:032x}", u128::from_le_bytes(bytes)) })
    }

    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}/{}/", self.token)
    }

    /// Whether the `Host` header names this server. Any name but `localhost` could be one that an attacker
    /// has pointed here. The port is not checked, since it may be a tunnel's.
    fn is_own(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        match authority.host().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.is_loopback() || !self.address.ip().is_loopback(),
            Err(_) => authority.host().eq_ignore_ascii_case("localhost"),
        }
    }

    fn admit(&self, request: &Request) -> Result<(), &'static str> {
        let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let host = header(header::HOST).filter(|host| self.is_own(host));
        let host = host.ok_or("Studio answers only to its own address, or to `localhost`")?;
        if header(header::ORIGIN).is_some_and(|it| it.strip_prefix("http://") != Some(host)) {
            return Err("Studio answers only to its own page");
        }
        let token = request.uri().path().split('/').nth(1).unwrap_or_default();
        let has_token = bool::from(token.as_bytes().ct_eq(self.token.as_bytes()));
        if !has_token {
            return Err("Studio needs its token: open the whole address that the program printed");
        }
        Ok(())
    }
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match guard.admit(&request) {
        Ok(()) => next.run(request).await,
        Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}
