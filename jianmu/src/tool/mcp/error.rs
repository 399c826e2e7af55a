//! What goes wrong with a server or its configuration.

use std::error::Error;

use crate::core::failure::MayHaveActed;

/// The kinds of [`McpError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum McpErrorKind {
    /// The configuration, or one entry of it, cannot be used.
    Config,
    /// The server could not be started, or refused the handshake.
    Start,
    /// The server did not answer in time. It may still have acted.
    Timeout,
    /// The server has exited or was closed, its session had expired, or its event stream ended with no
    /// answer.
    Closed,
    /// The server's answer was over the size limit.
    TooLarge,
    /// The request did not get through, was refused, or had an answer that makes no sense.
    Protocol,
    /// The tool ran, and reported a failure.
    Tool,
    /// A tool was left out, because another has its name.
    Clash,
    /// The server wants authorization that could not be had.
    Unauthorized,
}

/// A failure of an MCP server or of its configuration, or a warning about one. Its text never shows a secret
/// from the configuration.
#[derive(Clone, Debug)]
pub struct McpError {
    kind: McpErrorKind,
    server: Option<String>,
    message: String,
    may_have_acted: bool,
}

impl std::fmt::Display for McpError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(name) = &self.server {
            write!(f, "MCP server `{name}`: ")?;
        }
        f.write_str(&self.message)
    }
}

impl Error for McpError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.may_have_acted.then_some(MayHaveActed::MARK)
    }
}

impl McpError {
    pub(super) fn new(kind: McpErrorKind, server: &str, message: impl Into<String>) -> Self {
        Self {
            kind,
            server: Some(server.to_owned()),
            message: message.into(),
            may_have_acted: false,
        }
    }

    /// An error about a configuration as a whole, and not about one server.
    pub(super) fn config(message: String) -> Self {
        Self { kind: McpErrorKind::Config, server: None, message, may_have_acted: false }
    }

    /// Sets whether the failed call may still have had its effect.
    pub(super) fn with_doubt(self, may_have_acted: bool) -> Self {
        Self { may_have_acted, ..self }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> McpErrorKind {
        self.kind
    }

    /// The server's name, unless this is about a whole configuration.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }
}
