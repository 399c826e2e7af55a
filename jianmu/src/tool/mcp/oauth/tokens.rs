//! Where one server's tokens are kept.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use rmcp::transport::auth::{
    AuthError, CredentialRefreshGuard, CredentialStore, InMemoryCredentialStore, StoredCredentials,
};
use sha2::{Digest, Sha256};

#[derive(Clone)]
pub(super) enum Tokens {
    Memory(InMemoryCredentialStore),
    /// It is read each time, since another process may have refreshed the token.
    File(PathBuf),
}

impl Tokens {
    /// The file depends on the URL, so that a server never gets the token of another that had its name.
    pub fn new(folder: Option<&Path>, server: &str, url: &str) -> Self {
        let Some(folder) = folder else { return Self::Memory(InMemoryCredentialStore::new()) };
        let hash = Sha256::digest(format!("{url} {server}"));
        let name = crate::text::hex(&hash[..16]);
        Self::File(folder.join(name).with_extension("json"))
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        match self {
            Self::Memory(memory) => memory.load().await,
            // A file that makes no sense costs only a new sign-in.
            Self::File(path) => {
                let bytes = on_file(path, |path| if_present(fs::read(path))).await?;
                Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
            }
        }
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        match self {
            Self::Memory(memory) => memory.save(credentials).await,
            Self::File(path) => {
                on_file(path, move |path| replace(path, &serde_json::to_vec(&credentials)?)).await
            }
        }
    }

    async fn clear(&self) -> Result<(), AuthError> {
        match self {
            Self::Memory(memory) => memory.clear().await,
            Self::File(path) => {
                on_file(path, |path| if_present(fs::remove_file(path)).map(drop)).await
            }
        }
    }

    /// A refresh token may be good for one use, so processes that share the file take turns.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let Self::File(path) = self else { return Ok(None) };
        let locked = on_file(path, |path| {
            let file = create_private(&path.with_extension("lock"))?;
            file.lock().map(|()| file)
        });
        Ok(Some(CredentialRefreshGuard::new(locked.await?)))
    }
}

async fn on_file<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, AuthError> {
    let owned = path.to_owned();
    let result = tokio::task::spawn_blocking(move || work(&owned)).await;
    let result = result.unwrap_or_else(|error| Err(error.into()));
    result
        .map_err(|error| AuthError::CredentialStoreError(format!("`{}`: {error}", path.display())))
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A reader finds the old contents or the new, never a part.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension(format!("{:x}", crate::core::unique()));
    let mut file = create_private(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

fn create_private(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}
