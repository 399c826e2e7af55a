//! What stays the same about a server from one session to the next, and the wording of its errors.

use std::time::Duration;

use super::child::Child;
use super::oauth::Authorizer;
use super::request::{RequestError, TimeLimits};
use super::secrets::Secrets;
use super::server::Server;
use super::{McpError, McpErrorKind};

const NO_OAUTH: &str = "give it a valid key in a header, or for OAuth see `McpBuilder::sign_in`";

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub start: Duration,
    pub call: TimeLimits,
    pub message_bytes: usize,
}

pub(super) struct Endpoint {
    pub name: String,
    pub server: Server,
    pub secrets: Secrets,
    pub limits: Limits,
    /// It is there if the host has given a way to get an OAuth token.
    pub authorizer: Option<Authorizer>,
}

impl Endpoint {
    pub fn error(&self, kind: McpErrorKind, why: &str) -> McpError {
        McpError::new(kind, &self.name, self.secrets.quote(why))
    }

    /// The error for a request that failed. `what` is the tool or the method.
    pub async fn request_error(
        &self,
        what: &str,
        fault: RequestError,
        child: Option<&Child>,
    ) -> McpError {
        let (kind, mut why) = self.describe(&format!("`{what}`"), &fault);
        if matches!(fault, RequestError::Silent(_) | RequestError::Overdue(_)) {
            why += ", but may have acted";
        }
        let error = match kind {
            McpErrorKind::Closed => self.stop_and_report(kind, &why, child).await,
            McpErrorKind::Timeout => self.with_stderr(kind, &why, child),
            _ => self.error(kind, &why),
        };
        error.with_doubt(fault.may_have_acted())
    }

    /// The error for a server that did not get as far as listing its tools.
    pub async fn start_error(&self, fault: RequestError, child: Option<&Child>) -> McpError {
        let (kind, mut why) = match (self.describe("the handshake", &fault), fault) {
            ((kind @ McpErrorKind::Timeout, _), _) => {
                (kind, format!("did not start within {:?}", self.limits.start))
            }
            ((kind @ McpErrorKind::Unauthorized, why), _) => {
                (kind, format!("did not start: {why}"))
            }
            (_, RequestError::Failed(why) | RequestError::Broken(why)) | ((_, why), _) => {
                (McpErrorKind::Start, format!("did not start: {why}"))
            }
        };
        // Cursor's files give such a server no `type`.
        if matches!(&self.server, Server::Http(server) if server.url.trim_end_matches('/').ends_with("/sse"))
        {
            why += "; the old `sse` transport is not supported, and the server may have `/mcp` too";
        }
        self.stop_and_report(kind, &why, child).await
    }

    pub fn describe(&self, what: &str, fault: &RequestError) -> (McpErrorKind, String) {
        use McpErrorKind::{Closed, Protocol, Timeout, TooLarge, Unauthorized};
        match fault {
            RequestError::Silent(limit) => {
                (Timeout, format!("{what} did not answer within {limit:?}"))
            }
            RequestError::Overdue(limit) => {
                (Timeout, format!("{what} reported progress, and did not finish within {limit:?}"))
            }
            RequestError::Closed => {
                (Closed, format!("the connection closed before {what} answered"))
            }
            RequestError::Expired => {
                (Closed, format!("the session had expired, so {what} was refused; try it again"))
            }
            RequestError::Challenged(challenge) => {
                let advice = match self.authorizer {
                    Some(_) => "the token that it was given is not enough",
                    None => NO_OAUTH,
                };
                (Unauthorized, format!("{what} needs authorization ({challenge}); {advice}"))
            }
            RequestError::Denied(why) if self.authorizer.is_none() => {
                (Unauthorized, format!("{what} was refused: {why}; {NO_OAUTH}"))
            }
            RequestError::Denied(why) => (Unauthorized, format!("{what} was refused: {why}")),
            RequestError::TooLarge => {
                (TooLarge, format!("{what} answered with over {} bytes", self.limits.message_bytes))
            }
            RequestError::Unreadable(why) => {
                (Protocol, format!("{what} answered, but its reply cannot be read: {why}"))
            }
            RequestError::NoSuchMethod(why)
            | RequestError::Failed(why)
            | RequestError::Broken(why) => (Protocol, format!("{what} failed: {why}")),
        }
    }

    /// Stops the process first, so that the error has its status and all that it wrote.
    async fn stop_and_report(
        &self,
        kind: McpErrorKind,
        why: &str,
        child: Option<&Child>,
    ) -> McpError {
        let status = match child {
            Some(child) => child.stop().await,
            None => None,
        };
        let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
        self.with_stderr(kind, &format!("{why}{status}"), child)
    }

    fn with_stderr(&self, kind: McpErrorKind, why: &str, child: Option<&Child>) -> McpError {
        let mut message = self.secrets.quote(why);
        if let Some(tail) = child.map(Child::tail).filter(|tail| !tail.is_empty()) {
            message += &format!("; its stderr ends: {}", self.secrets.hide(&tail));
        }
        McpError::new(kind, &self.name, message)
    }
}
