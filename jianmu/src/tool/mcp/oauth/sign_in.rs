//! How a person gets to an authorization server's page, and how its answer comes back.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use reqwest::Url;

use super::loopback::Loopback;
use crate::core::BoxError;
use crate::core::failure::error_chain;

/// How long a person has to sign in.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

type Show = dyn Fn(&str, &str) + Send + Sync;
type Visit = dyn Fn(String, String) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// How a person signs in to servers that ask for OAuth. See
/// [`McpBuilder::sign_in`](crate::tool::mcp::McpBuilder::sign_in).
#[derive(Clone)]
#[must_use]
pub struct SignIn {
    route: Route,
    pub(super) client_name: String,
    pub(super) client_metadata_url: Option<String>,
    pub(super) token_folder: Option<PathBuf>,
}

#[derive(Clone)]
enum Route {
    Loopback(Arc<Show>),
    Host { redirect_uri: String, visit: Arc<Visit> },
}

impl SignIn {
    /// For a program on the person's own machine. `show` gets the server's name and the URL of a page, to
    /// print or to open in a browser. The browser's answer is received on a loopback port.
    pub fn on_loopback(show: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        Self::by(Route::Loopback(Arc::new(show)))
    }

    /// For a program that receives the answer itself, such as a web service. `visit` gets the server's name
    /// and the URL of a page. It sends the person there, and returns the whole URL under `redirect_uri`
    /// that they come back to.
    pub fn with_redirect<F>(
        redirect_uri: impl Into<String>,
        visit: impl Fn(String, String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        let visit: Arc<Visit> = Arc::new(move |server, page| Box::pin(visit(server, page)));
        Self::by(Route::Host { redirect_uri: redirect_uri.into(), visit })
    }

    fn by(route: Route) -> Self {
        Self {
            route,
            client_name: "jianmu".to_owned(),
            client_metadata_url: None,
            token_folder: None,
        }
    }

    /// The name under which this program registers itself, which the person sees. The default is `jianmu`.
    pub fn client_name(mut self, name: impl Into<String>) -> Self {
        self.client_name = name.into();
        self
    }

    /// The HTTPS URL of this program's client ID metadata document. An authorization server that takes one
    /// needs no registration.
    pub fn client_metadata_url(mut self, url: impl Into<String>) -> Self {
        self.client_metadata_url = Some(url.into());
        self
    }

    /// Keeps the tokens in this folder, so that the next process need not sign in. They are not encrypted;
    /// on Unix only their owner can read them. Without this, tokens stay in memory.
    pub fn token_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.token_folder = Some(folder.into());
        self
    }

    /// Gets ready to receive one answer.
    pub(super) async fn prepare(&self, port: Option<u16>) -> Result<Redirect<'_>, String> {
        match &self.route {
            Route::Host { redirect_uri, visit } => Ok(Redirect::Host(redirect_uri, &**visit)),
            Route::Loopback(show) => match Loopback::bind(port).await {
                Ok(loopback) => Ok(Redirect::Loopback(loopback, &**show)),
                Err(error) => Err(format!("cannot listen for the browser's answer: {error}")),
            },
        }
    }
}

// A builder can cross `catch_unwind`. Its callbacks are only called, so a panic leaves nothing half done.
impl UnwindSafe for SignIn {}
impl RefUnwindSafe for SignIn {}

impl fmt::Debug for SignIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignIn").field("token_folder", &self.token_folder).finish_non_exhaustive()
    }
}

/// Where the answer to one sign-in will come.
pub(super) enum Redirect<'a> {
    Loopback(Loopback, &'a Show),
    Host(&'a str, &'a Visit),
}

impl Redirect<'_> {
    pub fn uri(&self) -> &str {
        match self {
            Self::Loopback(loopback, _) => loopback.uri(),
            Self::Host(uri, _) => uri,
        }
    }

    /// Sends the person to `page`, and gives the URL that they come back to.
    pub async fn visit(self, server: &str, page: &Url) -> Result<String, String> {
        let coming_back = async {
            match self {
                Self::Host(_, visit) => visit(server.to_owned(), page.to_string()).await,
                Self::Loopback(loopback, show) => {
                    show(server, page.as_str());
                    Ok(loopback.answer(&parameter(page, "state").unwrap_or_default()).await?.into())
                }
            }
        };
        let callback = tokio::time::timeout(PATIENCE, coming_back)
            .await
            .map_err(|_| format!("nobody signed in within {PATIENCE:?}"))?
            .map_err(|error| error_chain(&*error))?;
        match Url::parse(&callback).ok().and_then(|url| parameter(&url, "error")) {
            Some(refusal) => Err(format!("the sign-in ended with `{refusal}`")),
            None => Ok(callback),
        }
    }
}

pub(super) fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
