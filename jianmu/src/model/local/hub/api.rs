//! The Hub's HTTP API: which commit a repository is at, which files that commit has, and their bytes.
//!
//! The `Link` and `RateLimit` headers are read by hand, since only one field of each is needed.

use std::time::Duration;

use reqwest::header::{self, HeaderMap};
use reqwest::{Client, Response, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::Hub;
use crate::core::failure::error_chain;
use crate::model::local::notices::Notices;
use crate::model::local::source::is_safe_name;
use crate::model::{ModelError, ModelErrorKind};

/// Ends a listing whose pages lead in a circle.
const MAX_PAGES: usize = 1000;
/// How often one request waits for a rate limit to reset.
const MAX_RATE_LIMIT_WAITS: u32 = 5;
/// A request that would have to wait longer than this for a rate limit fails instead.
const LONGEST_RATE_LIMIT_WAIT: Duration = Duration::from_secs(600);

/// A client for one repository.
pub(super) struct HubApi<'a> {
    hub: &'a Hub,
    client: Client,
    repo: &'a str,
    notices: &'a Notices<'a>,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

/// A file in a repository's listing.
#[derive(Deserialize)]
pub(super) struct RepoFile {
    pub path: String,
    /// Git's id for the file.
    oid: String,
    #[serde(default)]
    pub size: u64,
    /// Only a large file, which Git LFS keeps, has this.
    lfs: Option<LfsPointer>,
}

#[derive(Deserialize)]
struct LfsPointer {
    /// The SHA-256 of the file.
    oid: String,
}

impl RepoFile {
    /// The file's SHA-256 in hexadecimal, which the Hub gives for large files only.
    pub fn sha256(&self) -> Option<&str> {
        self.lfs.as_ref().map(|pointer| pointer.oid.as_str())
    }

    /// The file's name in the cache's folder `blobs`.
    pub fn blob_name(&self) -> &str {
        self.sha256().unwrap_or(&self.oid)
    }
}

impl<'a> HubApi<'a> {
    pub fn new(hub: &'a Hub, repo: &'a str, notices: &'a Notices<'a>) -> Result<Self, ModelError> {
        let builder = Client::builder().connect_timeout(hub.timeout).read_timeout(hub.timeout);
        let client = builder.build().map_err(connection_error)?;
        Ok(Self { hub, client, repo, notices })
    }

    /// The commit that the branch `main` is at.
    pub async fn main_commit(&self) -> Result<String, ModelError> {
        let response = self.get(&format!("api/models/{}/revision/main", self.repo), 0).await?;
        let Revision { sha } = response.json().await.map_err(connection_error)?;
        // The commit becomes the name of a folder.
        if !is_safe_name(&sha) {
            let message = "Hugging Face has named no valid commit";
            return Err(ModelError::new(ModelErrorKind::Protocol, message));
        }
        Ok(sha)
    }

    /// The files at the top of `commit`, from every page of the listing. A file whose name could lead out of the
    /// cache is left out.
    pub async fn files(&self, commit: &str) -> Result<Vec<RepoFile>, ModelError> {
        let listing = format!("api/models/{}/tree/{commit}", self.repo);
        let mut page = listing.clone();
        let mut files = Vec::new();
        for _ in 0..MAX_PAGES {
            let response = self.get(&page, 0).await?;
            let next_query = next_page_query(response.headers());
            let listed: Vec<RepoFile> = response.json().await.map_err(connection_error)?;
            for file in listed {
                if is_safe_name(&file.path) && is_safe_name(file.blob_name()) {
                    files.push(file);
                }
            }
            match next_query {
                Some(query) => page = format!("{listing}?{query}"),
                None => return Ok(files),
            }
        }
        let message = format!("the list of its files has more than {MAX_PAGES} pages");
        Err(ModelError::new(ModelErrorKind::Protocol, message))
    }

    /// Asks for the bytes of a file from `offset` on. The Hub may send the whole file instead.
    pub async fn contents(
        &self,
        file: &RepoFile,
        commit: &str,
        offset: u64,
    ) -> Result<Response, ModelError> {
        self.get(&format!("{}/resolve/{commit}/{}", self.repo, file.path), offset).await
    }

    /// Gets a successful response. If the Hub says when its rate limit resets, this waits and asks again.
    async fn get(&self, path: &str, offset: u64) -> Result<Response, ModelError> {
        let mut waits = 0;
        loop {
            let response = self.send(path, offset).await?;
            if response.status().is_success() {
                return Ok(response);
            }
            let error = self.refusal(response.status());
            let Some(reset) = rate_limit_reset(&response) else { return Err(error) };
            if waits == MAX_RATE_LIMIT_WAITS || reset > LONGEST_RATE_LIMIT_WAIT {
                let remark = format!("it asks for a wait of {reset:?}");
                return Err(error.with_retry_after(reset).noting(&remark));
            }
            waits += 1;
            // The Hub counts in whole seconds, so the limit may last a little longer than it says.
            let wait = reset + Duration::from_secs(1);
            self.notices.rate_limited(wait);
            tokio::time::sleep(wait).await;
        }
    }

    async fn send(&self, path: &str, offset: u64) -> Result<Response, ModelError> {
        let endpoint = self.hub.endpoint.trim_end_matches('/');
        let mut request = self.client.get(format!("{endpoint}/{path}"));
        if let Some(token) = &self.hub.token {
            request = request.bearer_auth(token.expose_secret());
        }
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        request.send().await.map_err(connection_error)
    }

    fn refusal(&self, status: StatusCode) -> ModelError {
        let (kind, advice) = match status.as_u16() {
            401 | 403 | 404 => (
                ModelErrorKind::Config,
                "check the name, and set HF_TOKEN if it is private or gated",
            ),
            429 => (ModelErrorKind::RateLimit, "try again later"),
            _ => (ModelErrorKind::Provider, "try again later"),
        };
        let message = format!("Hugging Face does not give `{}` ({status}); {advice}", self.repo);
        ModelError::new(kind, message).with_status(status.as_u16())
    }
}

/// The query of the next page's address, from a header such as `Link: <https://…?cursor=abc>; rel="next"`.
///
/// The rest of that address is ignored, so that the token goes to no server but the configured one.
fn next_page_query(headers: &HeaderMap) -> Option<String> {
    let values = headers.get_all(header::LINK).iter().filter_map(|value| value.to_str().ok());
    for link in values.flat_map(|value| value.split('<')) {
        let Some((address, parameters)) = link.split_once('>') else { continue };
        let is_next = |parameter: &str| matches!(parameter.trim(), "rel=\"next\"" | "rel=next");
        if parameters.split([';', ',']).any(is_next) {
            let (_, query) = address.split_once('?')?;
            return Some(query.to_owned());
        }
    }
    None
}

/// How long until the rate limit resets, if `response` is a 429 that says so.
///
/// `RateLimit: "api";r=0;t=55` means that no request remains for 55 seconds. The Hub sends that header with every
/// response, so it explains a 429 only if `r` is 0. Otherwise `Retry-After` counts.
fn rate_limit_reset(response: &Response) -> Option<Duration> {
    if response.status() != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let header = |name: &str| response.headers().get(name)?.to_str().ok();
    let parameter = |name: &str| {
        let mut pairs = header("ratelimit")?.split([';', ',']).filter_map(|it| it.split_once('='));
        let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
        value.trim().parse::<u64>().ok()
    };
    let seconds = match (parameter("r"), parameter("t")) {
        (Some(0), Some(seconds)) => seconds,
        _ => header("retry-after")?.trim().parse().ok()?,
    };
    Some(Duration::from_secs(seconds))
}

/// The message leaves out the address, because a signed address holds a secret.
pub(super) fn connection_error(error: reqwest::Error) -> ModelError {
    let message =
        format!("cannot download it from Hugging Face: {}", error_chain(&error.without_url()));
    ModelError::new(ModelErrorKind::Connection, message)
}
