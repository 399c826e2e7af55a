//! Finds outside programs. The build script does so too, to have a test that lacks one ignored.

use std::path::PathBuf;
use std::{env, fs};

/// `PATH`, and where Debian puts servers.
pub fn folders() -> Vec<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let postgres = versions.map(|version| version.path().join("bin"));
    postgres.chain(env::split_paths(&path)).chain(["/usr/sbin".into()]).collect()
}

pub fn find(name: &str) -> Option<PathBuf> {
    folders().into_iter().map(|folder| folder.join(name)).find(|program| program.is_file())
}

pub fn nats_server() -> Option<PathBuf> {
    match env::var_os("JIANMU_NATS_SERVER") {
        Some(path) => Some(std::path::absolute(path).unwrap()),
        None => find("nats-server"),
    }
}

pub fn pgbouncer() -> Option<PathBuf> {
    env::var_os("JIANMU_PGBOUNCER").map(PathBuf::from).or_else(|| find("pgbouncer"))
}
