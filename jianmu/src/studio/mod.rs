//! A page that shows runs live, and lets a person steer them.
//!
//! ```
//! use jianmu::prelude::*;
//! use jianmu::studio::Studio;
//!
//! # fn main() -> Result<(), jianmu::studio::StudioError> {
//! # let mut runner = Runner::new(tree! { <()> jianmu::nodes::wait_forever() }, ());
//! println!("{}", Studio::start()?.watch("my run", &mut runner).url());
//! # Ok(()) }
//! ```
//!
//! The page polls for what it shows, and a run only overwrites its latest picture. So a browser that stalls
//! does not slow the run down, and no data piles up for it.

mod act;
mod guard;
mod lists;
mod log;
mod routes;
mod sources;
mod subject;
mod view;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::Notify;

use self::guard::Guard;
use self::sources::Sources;
use crate::core::board::encode_state;
use crate::core::future::first;
use crate::core::state::State;
use crate::run::runner::Runner;
use crate::store::Store;

/// Why Studio could not start.
#[derive(Debug, thiserror::Error)]
#[error("Studio cannot listen on {address}: {source}")]
pub struct StudioError {
    address: SocketAddr,
    source: std::io::Error,
}

/// The web server of Studio's page. Start it, tell it what to `watch`, and open its [`url`](Self::url).
/// Clones share the server.
///
/// The server has a thread of its own, so your program needs no Tokio runtime. It serves until
/// [`close`](Self::close) or the end of the process, even if this value is dropped.
#[derive(Clone)]
pub struct Studio {
    url: Arc<str>,
    sources: Arc<Sources>,
    closed: Arc<Notify>,
}

impl Studio {
    /// Serves on a free port of 127.0.0.1.
    ///
    /// # Errors
    ///
    /// If the system gives no port, thread or random numbers.
    pub fn start() -> Result<Self, StudioError> {
        Self::start_on((Ipv4Addr::LOCALHOST, 0))
    }

    /// Serves on `address`. The page is plain HTTP, so prefer a tunnel to an address that others can reach.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start), or if the address is taken.
    pub fn start_on(address: impl Into<SocketAddr>) -> Result<Self, StudioError> {
        let address = address.into();
        Self::serve(address).map_err(|source| StudioError { address, source })
    }

    fn serve(address: SocketAddr) -> std::io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let guard = Guard::new(listener.local_addr()?)?;
        let url = guard.url().into();
        let closed = Arc::new(Notify::new());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let sources = Arc::new(Sources::new(runtime.handle().clone()));
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let server = axum::serve(listener, routes::router(guard, sources.clone()));
        let is_closed = closed.clone();
        let serve =
            move || runtime.block_on(first(async { _ = server.await }, is_closed.notified()));
        std::thread::Builder::new().name("jianmu-studio".into()).spawn(serve)?;
        Ok(Self { url, sources, closed })
    }

    /// The page's address. It contains a secret token: anyone who has the address can approve calls.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Shows `runner` under `name`, with its state. If the runner is attached to a store, the page also shows
    /// its earlier steps.
    pub fn watch<S: State + Serialize>(&self, name: &str, runner: &mut Runner<S>) -> &Self {
        self.sources.add_runner(name, runner, Some(encode_state::<S>));
        self
    }

    /// Like [`watch`](Self::watch), but the state's values are not shown, so the state need not be
    /// `Serialize`.
    pub fn watch_tree<S: State>(&self, name: &str, runner: &mut Runner<S>) -> &Self {
        self.sources.add_runner(name, runner, None);
        self
    }

    /// Shows every run in `store`, whichever process runs it.
    pub fn watch_store(&self, store: impl Store) -> &Self {
        self.sources.add_store(Arc::new(store));
        self
    }

    /// Shows a swarm's agents and mail. It does not keep the swarm running.
    #[cfg(feature = "swarm")]
    pub fn watch_swarm(&self, swarm: &crate::swarm::Swarm) -> &Self {
        self.sources.add_swarm(swarm);
        self
    }

    /// Calls `forked` with the id of each run that is forked on the page, so that the host can run it. It is
    /// called in the present Tokio runtime, if there is one, and must not block.
    pub fn on_fork(&self, forked: impl Fn(String) + Send + Sync + 'static) -> &Self {
        let runtime = tokio::runtime::Handle::try_current().ok();
        self.sources.set_on_fork(Arc::new(move |run| {
            let _inside = runtime.as_ref().map(|runtime| runtime.enter());
            forked(run);
        }));
        self
    }

    /// Stops serving. A run that the page has paused stays paused.
    pub fn close(&self) {
        self.closed.notify_one();
    }
}

impl fmt::Debug for Studio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Studio").finish_non_exhaustive()
    }
}
