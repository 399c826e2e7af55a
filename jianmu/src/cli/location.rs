//! The store that a command names: opening it, and copying it.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use url::Url;

use super::error::CliError;
use crate::store::{Postgres, Sqlite, Store, StoreError};

pub(super) enum OpenStore {
    Sqlite(Sqlite),
    Postgres { store: Postgres, url: String, schema: String },
}

impl OpenStore {
    /// Makes no store where there is none, since the name is then mistyped.
    pub async fn open(location: String, schema: String) -> Result<Self, CliError> {
        if ["postgres://", "postgresql://"].iter().any(|scheme| location.starts_with(scheme)) {
            let store = Postgres::builder(&location)
                .schema(&schema)
                .pool_size(2)
                .existing()
                .connect()
                .await?;
            return Ok(Self::Postgres { store, url: location, schema });
        }
        // Such a text may hold a password, so it is not repeated.
        if location.contains("://") || location.contains("password=") {
            return Err(CliError::Usage(
                "a store is a SQLite file, or a URL that starts with `postgres://`".into(),
            ));
        }
        if !Path::new(&location).metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            return Err(StoreError::NotFound(format!("there is no store at `{location}`")).into());
        }
        Ok(Self::Sqlite(Sqlite::open(location).await?))
    }

    pub fn store(&self) -> Arc<dyn Store> {
        match self {
            Self::Sqlite(store) => Arc::new(store.clone()),
            Self::Postgres { store, .. } => Arc::new(store.clone()),
        }
    }

    pub async fn back_up(&self, file: &Path) -> Result<(), CliError> {
        if file.exists() {
            return Err(CliError::Refused(format!("`{}` exists already", file.display())));
        }
        match self {
            Self::Sqlite(store) => Ok(store.back_up(file).await?),
            Self::Postgres { url, schema, .. } => dump(url, schema, file),
        }
    }
}

fn dump(url: &str, schema: &str, path: &Path) -> Result<(), CliError> {
    let mut url = Url::parse(url)
        .map_err(|error| CliError::Usage(format!("pg_dump cannot be given this URL: {error}")))?;
    // Any user of the machine can read a program's arguments, so the password goes in its environment.
    let mut password =
        url.password().map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
    let query = url.query().unwrap_or_default().to_owned();
    let (secrets, settings) =
        query.split('&').partition::<Vec<_>, _>(|it| it.starts_with("password="));
    if let Some(secret) = secrets.last() {
        password =
            Some(percent_decode_str(&secret["password=".len()..]).decode_utf8_lossy().into_owned());
    }
    url.set_query(Some(&*settings.join("&")).filter(|query| !query.is_empty()));
    // It fails only for a URL that can have no password.
    let _ = url.set_password(None);

    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create_new(true).open(path)?;
    let mut command = Command::new("pg_dump");
    command
        .args(["--no-password", "--schema", schema, "--dbname", url.as_str()])
        .stdout(file.try_clone()?);
    let failure = match command.envs(password.map(|it| ("PGPASSWORD", it))).status() {
        Ok(status) if status.success() => return Ok(file.sync_all()?),
        Ok(status) => format!("pg_dump has failed, with {status}"),
        Err(error) => {
            format!("pg_dump, which comes with PostgreSQL's client, cannot be run: {error}")
        }
    };
    std::fs::remove_file(path)?;
    Err(std::io::Error::other(failure).into())
}
