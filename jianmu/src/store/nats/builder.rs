//! The settings of a connection, and of the stream that it may have to create.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

use super::Nats;
use super::link::Link;
use super::stream::Stream;
use crate::store::StoreError;

/// The settings of a [`Nats`] store. If you set several ways to log in, the last one counts. Any of them
/// overrides a login in the URL.
#[derive(Clone, Debug)]
#[must_use]
pub struct NatsBuilder {
    url: SecretString,
    prefix: String,
    replicas: usize,
    duplicate_window: Duration,
    login: Option<Login>,
    root_certificate: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Login {
    Password(String, SecretString),
    Token(SecretString),
    File(PathBuf),
}

impl NatsBuilder {
    pub(super) fn new(url: &str) -> Self {
        Self {
            url: url.into(),
            prefix: "jianmu".into(),
            replicas: 1,
            duplicate_window: Duration::from_secs(120),
            login: None,
            root_certificate: None,
        }
    }

    /// The name of the stream and the start of its subjects: up to 64 ASCII letters, digits, `-` and `_`.
    /// Stores of different prefixes share nothing. The default is `jianmu`.
    pub fn prefix(self, name: impl Into<String>) -> Self {
        Self { prefix: name.into(), ..self }
    }

    /// How many servers keep the stream, if this connection creates it. The default is 1.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// Sets how long the server recognises a retried append, if this connection creates the stream. The
    /// default is two minutes. Recipients drop duplicates whatever the setting is.
    pub fn duplicate_window(self, duplicate_window: Duration) -> Self {
        Self { duplicate_window, ..self }
    }

    /// Logs in with a password.
    pub fn user_and_password(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some(Login::Password(user.into(), password.into().into())), ..self }
    }

    /// Logs in with a token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { login: Some(Login::Token(token.into().into())), ..self }
    }

    /// Logs in with the JWT and key in a `.creds` file.
    pub fn credentials_file(self, path: impl Into<PathBuf>) -> Self {
        Self { login: Some(Login::File(path.into())), ..self }
    }

    /// Insists on TLS, and trusts the certificates in this PEM file instead of the system's.
    pub fn root_certificate_file(self, path: impl Into<PathBuf>) -> Self {
        Self { root_certificate: Some(path.into()), ..self }
    }

    /// Connects, and creates the stream unless it exists.
    ///
    /// It fails if the server cannot be reached, refuses the login or has no JetStream; and with
    /// [`StoreError::Newer`] if a later release made the stream.
    pub async fn connect(self) -> Result<Nats, StoreError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=64).contains(&self.prefix.len()) || !self.prefix.bytes().all(is_plain) {
            return Err(StoreError::Value(format!(
                "the NATS prefix {:?} is not 1 to 64 ASCII letters, digits, `-` and `_`",
                self.prefix
            )));
        }
        let (server, login) = split_login(self.url.expose_secret()).ok_or_else(|| {
            let form = "`nats://host:port` or `tls://host:port`, with any password percent-encoded";
            StoreError::Value(format!("the NATS URL is not of the form {form}"))
        })?;
        let mut options = match self.login.or(login) {
            None => ConnectOptions::new(),
            Some(Login::Password(user, password)) => {
                ConnectOptions::with_user_and_password(user, password.expose_secret().into())
            }
            Some(Login::Token(token)) => ConnectOptions::with_token(token.expose_secret().into()),
            Some(Login::File(path)) => {
                // The message gives only the error's kind, since a parser's message may quote the key.
                ConnectOptions::with_credentials_file(&path).await.map_err(|error| {
                    let (path, kind) = (path.display(), error.kind());
                    StoreError::backend(format!("cannot read NATS credentials from {path}: {kind}"))
                })?
            }
        };
        if let Some(path) = self.root_certificate {
            options = options.add_root_certificates(path).require_tls(true);
        }
        let link = Link::connect(server, options).await?;
        let stream = Stream::open(link, self.prefix, self.replicas, self.duplicate_window).await?;
        Ok(Nats(Arc::new(stream)))
    }
}

/// Takes the login out of `url`, so that neither an error nor the client's log can show it.
fn split_login(url: &str) -> Option<(String, Option<Login>)> {
    let address: ServerAddr = url.parse().ok()?;
    let port = address.port();
    let url = address.into_inner();
    // A password with a bare `/`, `?` or `#` would be taken for a port and a path.
    let has_tail = url.path().len() > 1 || url.query().is_some() || url.fragment().is_some();
    if has_tail || !["nats", "tls"].contains(&url.scheme()) {
        return None;
    }
    let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
    let login = match (url.username(), url.password()) {
        ("", None) => None,
        (token, None) => Some(Login::Token(decode(token)?.into())),
        (user, Some(password)) => Some(Login::Password(decode(user)?, decode(password)?.into())),
    };
    Some((format!("{}://{}:{port}", url.scheme(), url.host_str()?), login))
}
