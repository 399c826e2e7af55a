//! A server's address, and the way to it.

use std::error::Error;
use std::fmt;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, Response, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::failure::read_rejection;
use super::limits::StallClock;
use super::{Limits, Secrets};
use crate::model::{ModelError, ModelErrorKind};

const MAX_ERROR_BODY_BYTES: usize = 64 << 10;

/// How one protocol addresses its servers and shows them a key.
pub(in crate::model) struct Protocol {
    pub path: &'static str,
    pub key_header: HeaderName,
    pub key_prefix: &'static str,
    pub key_variable: &'static str,
    pub url_variable: &'static str,
}

pub(in crate::model) struct Endpoint {
    protocol: Protocol,
    client: Client,
    url: Url,
    pub(super) limits: Limits,
    pub(super) secrets: Secrets,
}

impl Endpoint {
    pub fn new(
        protocol: Protocol,
        base_url: &str,
        key: Option<&SecretString>,
        limits: Limits,
    ) -> Result<Self, ModelError> {
        let url = protocol.url(base_url)?;
        // A redirect would carry the conversation, and perhaps the key, to another server.
        let mut client = Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(limits.connect)
            .user_agent(concat!("jianmu/", env!("CARGO_PKG_VERSION")))
            .default_headers(protocol.headers(key)?);
        if url.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            client = client.tls_certs_only([]);
        }
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        let client = client.build().map_err(|error| {
            let reason = root_cause(&error);
            config(format!("cannot set up an HTTP client: {reason}")).with_source(error)
        })?;
        Ok(Self { secrets: Secrets::new(key, &url), protocol, client, url, limits })
    }

    /// The host and the port, which hold no secret.
    pub fn authority(&self) -> String {
        let port = self.url.port_or_known_default().unwrap_or_default();
        format!("{}:{port}", self.url.host_str().unwrap_or_default())
    }

    pub(super) async fn post(&self, body: Value) -> Result<Response, ModelError> {
        let sending = self.client.post(self.url.clone()).json(&body).send();
        drop(body);
        sending.await.map_err(|error| {
            let what = if error.is_connect() { "cannot reach" } else { "got no response from" };
            self.transport_failure(ModelErrorKind::Connection, what, error)
        })
    }

    pub(super) fn transport_failure(
        &self,
        kind: ModelErrorKind,
        what: &str,
        error: reqwest::Error,
    ) -> ModelError {
        // The URL may hold a key.
        let error = error.without_url();
        let reason = self.secrets.quote(&root_cause(&error));
        ModelError::new(kind, format!("{what} the model server at {self}: {reason}"))
            .with_source(error)
    }

    /// The error for a response whose status is not a success.
    pub(super) async fn rejection(
        &self,
        mut response: Response,
        mut clock: StallClock,
    ) -> ModelError {
        let mut body = Vec::new();
        clock.await_trailer();
        while body.len() < MAX_ERROR_BODY_BYTES
            && let Ok(Ok(Some(chunk))) = clock.wait(response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        let status = response.status();
        let (kind, said) = read_rejection(status, &String::from_utf8_lossy(&body));
        let mut message = format!("the model server at {self} answered {status}");
        if !said.trim().is_empty() {
            message += &format!(": {}", self.secrets.quote(&said));
        }
        if let Some(location) = self.header(&response, LOCATION.as_str()) {
            message += &format!(" (it points to {location}; redirects are not followed)");
        }
        if kind == ModelErrorKind::Auth {
            message += &format!(" (check the key: {})", self.protocol.key_variable);
        } else if matches!(status.as_u16(), 404 | 405) {
            let variable = self.protocol.url_variable;
            message += &format!(" (check the model's name, and the base URL: {variable})");
        }
        ModelError::new(kind, message)
    }

    /// A response header, fit for a message.
    pub(super) fn header(&self, response: &Response, name: &str) -> Option<String> {
        let value = response.headers().get(name)?.to_str().ok()?;
        Some(self.secrets.quote(value))
    }
}

impl Protocol {
    fn url(&self, base_url: &str) -> Result<Url, ModelError> {
        let mut url = Url::parse(base_url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            // The value is not quoted: it may hold a key.
            .ok_or_else(|| {
                config(format!(
                    "the base URL ({}) is not a valid URL that starts with http:// or https://",
                    self.url_variable
                ))
            })?;
        url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), self.path));
        Ok(url)
    }

    fn headers(&self, key: Option<&SecretString>) -> Result<HeaderMap, ModelError> {
        let mut headers = HeaderMap::new();
        if let Some(key) = key {
            let text = format!("{}{}", self.key_prefix, key.expose_secret());
            let mut value = HeaderValue::try_from(text).map_err(|_| {
                let variable = self.key_variable;
                config(format!("the key ({variable}) holds a control character"))
            })?;
            value.set_sensitive(true);
            headers.insert(self.key_header.clone(), value);
        }
        Ok(headers)
    }
}

impl fmt::Display for Endpoint {
    /// The URL without its user, password, query or key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        let path = percent_decode_str(self.url.path()).decode_utf8_lossy();
        write!(f, "{origin}{}", self.secrets.quote(&path))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("url", &self.to_string())
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The last error in the chain, where the operating system's reason is.
fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

fn config(message: String) -> ModelError {
    ModelError::new(ModelErrorKind::Config, message)
}
