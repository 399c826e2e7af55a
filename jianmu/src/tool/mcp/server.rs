//! How to reach one server.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::oauth::OAuthClient;
use super::secrets::Secrets;

/// A server to run as a child process, and speak to over its stdin and stdout.
///
/// It runs with this program's rights. Of the environment it inherits only what programs need in order
/// to start, such as `PATH` and `HOME`.
#[derive(Clone)]
#[must_use]
pub struct StdioServer {
    pub(super) command: PathBuf,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) cwd: Option<PathBuf>,
}

impl StdioServer {
    /// Runs `command`, which is a program and not a shell line.
    pub fn new(command: impl Into<PathBuf>) -> Self {
        Self { command: command.into(), args: Vec::new(), env: BTreeMap::new(), cwd: None }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets the folder that it starts in.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = Some(folder.into());
        self
    }
}

impl fmt::Debug for StdioServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Arguments often hold connection strings.
        f.debug_struct("StdioServer").field("env", &self.env.keys()).finish_non_exhaustive()
    }
}

/// A server that speaks streamable HTTP.
#[derive(Clone)]
#[must_use]
pub struct HttpServer {
    pub(super) url: String,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) oauth: OAuthClient,
}

impl HttpServer {
    /// The server at `url`. A redirect is followed only within its origin.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), headers: BTreeMap::new(), oauth: OAuthClient::default() }
    }

    /// Sends a header with every request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets the OAuth client that this program presents itself as to the server's authorization server.
    pub fn oauth(mut self, client: OAuthClient) -> Self {
        self.oauth = client;
        self
    }
}

impl fmt::Debug for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpServer").field("headers", &self.headers.keys()).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub(super) enum Server {
    Stdio(StdioServer),
    Http(HttpServer),
}

/// A server, with what its configuration says besides how to reach it.
#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub server: Server,
    pub secrets: Secrets,
    pub filter: ToolFilter,
}

impl Definition {
    pub fn new(server: Server) -> Self {
        Self { server, secrets: Secrets::default(), filter: ToolFilter::default() }
    }
}

/// Which of a server's tools are offered, by the server's own names for them.
#[derive(Clone, Debug, Default)]
pub(super) struct ToolFilter {
    pub only: Option<Vec<String>>,
    pub except: Vec<String>,
}

impl ToolFilter {
    pub fn allows(&self, tool: &str) -> bool {
        let is_among = |patterns: &Vec<String>| patterns.iter().any(|it| matches(it, tool));
        self.only.as_ref().is_none_or(is_among) && !is_among(&self.except)
    }

    /// The filter's names and patterns that match none of `tools`.
    pub fn misses<'a>(&'a self, tools: &'a [&str]) -> impl Iterator<Item = &'a String> {
        let patterns = self.only.iter().flatten().chain(&self.except).filter(|it| *it != "*");
        patterns.filter(|pattern| !tools.iter().any(|tool| matches(pattern, tool)))
    }
}

/// Whether `tool` matches `pattern`, ignoring letter case. A `*` at the end of the pattern stands for any
/// text.
fn matches(pattern: &str, tool: &str) -> bool {
    let pattern = pattern.to_lowercase();
    let tool = tool.to_lowercase();
    pattern.strip_suffix('*').map_or(pattern == tool, |start| tool.starts_with(start))
}
