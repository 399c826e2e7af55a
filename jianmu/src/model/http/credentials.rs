//! The key and the extra headers that go with each request.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use super::endpoint::config;
use super::{Options, Protocol, Secrets};
use crate::core::BoxError;
use crate::model::{ModelError, ModelErrorKind};

/// Parts of the names of headers whose values an error may show. Any other value may be a key.
const PUBLIC_HEADERS: &[&str] = &["beta", "version", "referer", "title", "user-agent"];

type FetchedKey = Pin<Box<dyn Future<Output = Result<String, BoxError>> + Send>>;

#[derive(Clone)]
pub(in crate::model) enum Key {
    Fixed(SecretString),
    /// The host is asked before each request.
    Fetched(Arc<dyn Fn() -> FetchedKey + Send + Sync>),
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

pub(super) struct Credentials {
    key: Option<Key>,
    key_header: HeaderName,
    /// Those of every request. A fetched key adds its own.
    pub secrets: Secrets,
}

/// What one request carries.
pub(super) struct Pass {
    pub fetched_key: Option<(HeaderName, HeaderValue)>,
    pub secrets: Secrets,
}

impl Credentials {
    /// Also gives the headers that are the same in every request.
    pub fn new(
        protocol: &Protocol,
        options: &Options,
        url: &Url,
    ) -> Result<(Self, HeaderMap), ModelError> {
        let key_header = header_name(options.key_header.as_deref().unwrap_or(protocol.key_header))?;
        let mut secrets = Secrets::in_url(url);
        let mut headers = HeaderMap::new();
        for (name, value) in &options.headers {
            let (name, value) = (header_name(name)?, value.expose_secret().trim());
            if name == key_header && options.key.is_some() {
                return Err(config(format!("both the key and `header` set `{name}`; keep one")));
            }
            if !PUBLIC_HEADERS.iter().any(|part| name.as_str().contains(part)) {
                // A server may echo a token without its scheme, such as `Bearer`.
                secrets = secrets.and(value.rsplit(' ').next().unwrap_or(value));
            }
            // A header that is given twice is one list.
            let earlier = headers.get(&name).map(|it| String::from_utf8_lossy(it.as_bytes()));
            let value =
                earlier.map_or_else(|| value.to_owned(), |earlier| format!("{earlier},{value}"));
            let value = header_value(value, &format!("the header `{name}`"))?;
            headers.insert(name, value);
        }
        for &(name, value) in protocol.fixed_headers {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        if let Some(Key::Fixed(key)) = &options.key {
            let what = format!("the key ({})", protocol.key_variable);
            headers.insert(&key_header, key_value(&key_header, key.expose_secret(), &what)?);
            secrets = secrets.and(key.expose_secret());
        }
        Ok((Self { key: options.key.clone(), key_header, secrets }, headers))
    }

    /// Whether a request has anything that could be a key, given its fixed `headers`.
    pub fn has_key(&self, headers: &HeaderMap) -> bool {
        self.key.is_some()
            || headers.contains_key(&self.key_header)
            || headers.contains_key(AUTHORIZATION)
    }

    pub fn can_change(&self) -> bool {
        matches!(self.key, Some(Key::Fetched(_)))
    }

    pub async fn pass(&self) -> Result<Pass, ModelError> {
        let Some(Key::Fetched(fetch)) = &self.key else {
            return Ok(Pass { fetched_key: None, secrets: self.secrets.clone() });
        };
        let key = SecretString::from(fetch().await.map_err(|error| {
            let message =
                format!("`api_key_from` gave no key: {}", self.secrets.quote(&error.to_string()));
            ModelError::new(ModelErrorKind::Auth, message)
        })?);
        let key = key.expose_secret().trim();
        let value = key_value(&self.key_header, key, "the key from `api_key_from`")?;
        let fetched_key = Some((self.key_header.clone(), value));
        Ok(Pass { fetched_key, secrets: self.secrets.clone().and(key) })
    }
}

fn header_name(name: &str) -> Result<HeaderName, ModelError> {
    // The name is not quoted: a whole header, key and all, may have been given in its place.
    name.trim().parse().map_err(|_| {
        config("a header's name is empty, or holds a space, a colon or the like".to_owned())
    })
}

fn key_value(header: &HeaderName, key: &str, what: &str) -> Result<HeaderValue, ModelError> {
    let scheme = if header == AUTHORIZATION { "Bearer " } else { "" };
    header_value(format!("{scheme}{key}"), what)
}

fn header_value(text: String, what: &str) -> Result<HeaderValue, ModelError> {
    let mut value = HeaderValue::try_from(text).map_err(|_| {
        config(format!("{what} holds a control character, or one that is not ASCII"))
    })?;
    value.set_sensitive(true);
    Ok(value)
}
