//! Mail in a NATS JetStream stream.

mod builder;
mod link;
mod mail;
mod stream;
mod subjects;

use std::fmt;
use std::sync::Arc;

pub use self::builder::NatsBuilder;
use self::stream::Stream;
use super::StoreError;

/// A [`MailStore`](super::MailStore) on NATS JetStream 2.9 or later, which many processes can share. It keeps
/// a swarm's mail only, so the runs still need a [`Store`](super::Store).
///
/// Clones share one connection, which is made again whenever it breaks. While the server is away, a
/// call tries for some seconds and then fails with [`StoreError::Backend`]. Mail or a name that is too
/// large for the server fails with [`StoreError::Value`].
///
/// ```no_run
/// use jianmu::store::Nats;
///
/// # async fn connect() -> Result<(), jianmu::BoxError> {
/// let local = Nats::connect("nats://127.0.0.1:4222").await?;
/// let shared = Nats::builder("tls://nats.example.com")
///     .credentials_file("worker.creds")
///     .replicas(3)
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Nats(Arc<Stream>);

impl Nats {
    /// Connects with the default settings: see [`Nats::builder`].
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    /// Settings for the server at `url`: `nats://host:port`, or `tls://host:port` to insist on TLS.
    /// `user:password@` or `token@` may come before the host, percent-encoded.
    pub fn builder(url: &str) -> NatsBuilder {
        NatsBuilder::new(url)
    }
}

impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nats")
            .field("server", &self.0.link.server)
            .field("prefix", &self.0.name)
            .finish_non_exhaustive()
    }
}
