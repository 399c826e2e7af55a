//! The settings, and connecting with them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::database::Database;
use super::lease::HeartbeatConfig;
use super::tls::Tls;
use super::{Postgres, schema, url};
use crate::store::StoreError;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The settings of a [`Postgres`] store.
#[derive(Clone)]
#[must_use]
pub struct PostgresBuilder {
    url: String,
    schema: String,
    pool_size: usize,
    lease: Duration,
    patience: Duration,
    roots: Vec<Vec<u8>>,
    must_exist: bool,
}

impl PostgresBuilder {
    pub(super) fn new(url: String) -> Self {
        Self {
            url,
            schema: "jianmu".into(),
            pool_size: 8,
            lease: Duration::from_secs(3),
            patience: Duration::from_secs(30),
            roots: Vec::new(),
            must_exist: false,
        }
    }

    /// The schema that holds its tables: lower-case letters, digits and underscores. By default `jianmu`.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = name.into();
        self
    }

    /// The most connections for queries, from 1 to 10,000. By default 8. The heartbeat has one more.
    pub fn pool_size(mut self, connections: usize) -> Self {
        self.pool_size = connections.clamp(1, 10_000);
        self
    }

    /// How long this store may be silent before others take its runs, from 0.1 s to a day. By default 3 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease.clamp(Duration::from_millis(100), DAY);
        self
    }

    /// How long a call keeps trying while the server is away, up to a day. By default 30 s. One attempt
    /// may take a third of it, or a second if that is more.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience.min(DAY);
        self
    }

    /// Trusts the certificates in this PEM text, beside the system's, and makes TLS verify the server and its name.
    pub fn root_certificate_pem(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.roots.push(pem.into());
        self
    }

    /// Makes `connect` refuse a schema that holds no store, where it would make one.
    pub(crate) fn existing(self) -> Self {
        Self { must_exist: true, ..self }
    }

    /// Connects, and makes or migrates the schema. It tries once.
    ///
    /// # Errors
    ///
    /// If a setting is bad, the server cannot be reached or trusted or refuses the login, or a later
    /// release wrote the schema.
    pub async fn connect(self) -> Result<Postgres, StoreError> {
        schema::check_name(&self.schema)?;
        let (config, tls) = url::parse(&self.url)?;
        let tls = Tls { root_pems: self.roots.clone(), ..tls };
        let tls = tokio::task::spawn_blocking(|| tls.connector())
            .await
            .map_err(StoreError::backend)??;
        let pool = Pool::builder(Manager::new(config.clone(), tls.clone()));
        let pool = pool.max_size(self.pool_size).build().map_err(StoreError::backend)?;
        let server = self.server(&config);
        let database = Arc::new(Database {
            pool,
            schema: self.schema.clone(),
            patience: self.patience,
            server,
        });
        if self.must_exist {
            schema::check_exists(&database, &self.schema).await?;
        }
        schema::migrate(&database, &self.schema).await?;
        let heartbeat = HeartbeatConfig { config, tls, schema: self.schema, lease: self.lease };
        let lease = Arc::new(heartbeat.start(database.clone()).await?);
        Ok(Postgres { lease, batches: super::batch::Batches::new(database.clone()), database })
    }

    fn server(&self, config: &Config) -> String {
        // After an unescaped `@`, the rest of a password is read as the host.
        if self.url.matches('@').count() > 1 {
            return "the URL has several `@`, and one in a password is written `%40`".into();
        }
        let port = config.get_ports().first().unwrap_or(&5432);
        match config.get_hosts() {
            [Host::Tcp(host)] => format!("`{host}`, port {port}"),
            #[cfg(unix)]
            [Host::Unix(folder)] => format!("`{}`, port {port}", folder.display()),
            hosts => format!("{} hosts", hosts.len()),
        }
    }
}

impl fmt::Debug for PostgresBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresBuilder")
            .field("schema", &self.schema)
            .field("pool_size", &self.pool_size)
            .field("lease", &self.lease)
            .field("patience", &self.patience)
            .finish_non_exhaustive()
    }
}
