//! Collects servers, and connects to them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::catalog::{Catalog, Member};
use super::config::{self, Supplied};
use super::connection::Connection;
use super::endpoint::{Endpoint, Limits};
use super::oauth::{Authorizer, OAuthSettings, SignIn};
use super::request::TimeLimits;
use super::server::{Definition, HttpServer, Server, StdioServer};
use super::{Mcp, McpError, McpErrorKind};

/// The servers to connect to, and their limits. [`Mcp::builder`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct McpBuilder {
    /// Sorted, so that the tools come in the same order on every start.
    servers: BTreeMap<String, Definition>,
    trusted: BTreeSet<String>,
    left_out: Vec<McpError>,
    limits: Limits,
    variables: Supplied,
    oauth: OAuthSettings,
}

impl McpBuilder {
    pub(super) fn new() -> Self {
        let minute = Duration::from_secs(60);
        let call = TimeLimits { silence: minute, total: 30 * minute };
        Self {
            servers: BTreeMap::new(),
            trusted: BTreeSet::new(),
            left_out: Vec::new(),
            limits: Limits { start: minute, call, message_bytes: 8 << 20 },
            variables: Supplied::default(),
            oauth: OAuthSettings::default(),
        }
    }

    /// Gives `${name}` a value in the configurations that are added after this call. Use it for VS Code's
    /// `${input:api-key}`, or a plugin's `${user_config.token}`. The value wins over an environment variable
    /// of that name.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Adds the servers of a file, as Claude Desktop, Claude Code and its plugins, Cursor and VS Code write
    /// it. The file says which programs to run, so trust it as you would a script.
    ///
    /// An entry that cannot be used, or a file without any, is [left out](Mcp::left_out).
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or is not JSON.
    pub fn config_file(self, path: impl AsRef<Path>) -> Result<Self, McpError> {
        Ok(config::read(path.as_ref(), &self.variables)?.into_iter().fold(self, Self::add))
    }

    /// As [`config_file`](Self::config_file), from text.
    ///
    /// # Errors
    ///
    /// If the text is not JSON.
    pub fn config_json(self, json: &str) -> Result<Self, McpError> {
        Ok(config::parse(json, None, &self.variables)?.into_iter().fold(self, Self::add))
    }

    /// Adds a server that runs as a child process.
    pub fn stdio(self, name: impl Into<String>, server: StdioServer) -> Self {
        self.add(Ok((name.into(), Definition::new(Server::Stdio(server)))))
    }

    /// Adds a server that is reached over HTTP.
    pub fn http(self, name: impl Into<String>, server: HttpServer) -> Self {
        self.add(Ok((name.into(), Definition::new(Server::Http(server)))))
    }

    /// Lets a person sign in to any HTTP server that asks for OAuth.
    pub fn sign_in(mut self, sign_in: SignIn) -> Self {
        self.oauth.sign_in = Some(sign_in);
        self
    }

    /// Lets OAuth reach hosts whose names resolve to private addresses, as on a company's network. It is
    /// off because a server names those hosts, and could so make this program probe the network.
    pub fn allow_private_oauth_hosts(mut self) -> Self {
        self.oauth.allows_private_hosts = true;
        self
    }

    /// Trusts the named server when it says that a tool is read-only or idempotent. Calls of such a tool may
    /// then run in parallel, and run again after a crash.
    pub fn trust_hints(mut self, server: impl Into<String>) -> Self {
        self.trusted.insert(server.into());
        self
    }

    /// How long a server has to start and list its tools. The default is 60 seconds.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.limits.start = timeout;
        self
    }

    /// How long a server has to answer a call, or to report progress on it. The default is 60 seconds.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.limits.call.silence = timeout;
        self
    }

    /// How long a call may take however much progress it reports. The default is 30 minutes, and it is
    /// never less than the [`call_timeout`](Self::call_timeout).
    pub fn max_call_time(mut self, limit: Duration) -> Self {
        self.limits.call.total = limit;
        self
    }

    /// The largest message to take from a server. The default is 8 MiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.limits.message_bytes = bytes.max(1);
        self
    }

    /// Starts all the servers at once, and waits for them. A server that fails is [left out](Mcp::left_out),
    /// and the others still load.
    pub async fn connect(self) -> Mcp {
        let Self { servers, trusted, mut left_out, mut limits, oauth, variables: _ } = self;
        limits.call.total = limits.call.total.max(limits.call.silence);
        let opening = servers.into_iter().map(|(name, Definition { server, secrets, filter })| {
            let trusts_hints = trusted.contains(&name);
            let authorizer = Authorizer::new(&name, &server, &oauth);
            let secrets = secrets.with_those_of(&server);
            async move {
                let endpoint = Endpoint { name, server, secrets, limits, authorizer };
                let (connection, warning) = Connection::open(endpoint).await?;
                Ok((Member { connection, filter, trusts_hints }, warning))
            }
        });
        let mut members = Vec::new();
        for opened in join_all(opening).await {
            match opened {
                Ok((member, warning)) => {
                    members.push(member);
                    left_out.extend(warning);
                }
                Err(error) => left_out.push(error),
            }
        }
        let catalog = Arc::new(Catalog::new(members, &mut left_out));
        for warning in &left_out {
            tracing::warn!("{warning}");
        }
        Mcp { catalog, left_out }
    }

    fn add(mut self, entry: config::ServerEntry) -> Self {
        match entry {
            Ok((name, definition)) => {
                if self.servers.insert(name.clone(), definition).is_some() {
                    let message = "it is defined twice, and the later one is used";
                    self.left_out.push(McpError::new(McpErrorKind::Config, &name, message));
                }
            }
            Err(warning) => self.left_out.push(warning),
        }
        self
    }
}
