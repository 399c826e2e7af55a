//! What the tests need from the machine: outside programs, and a view of its processes.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs};

/// A shell command that writes `server.key`, and a self-signed `server.crt` for loopback.
pub const MAKE_CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
    -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
    -keyout server.key -out server.crt";

pub fn reference_server(name: &str) -> PathBuf {
    let folder = PathBuf::from(env::var_os("JIANMU_MCP_SERVERS").unwrap());
    let program = folder.join(format!("node_modules/.bin/mcp-server-{name}"));
    program.canonicalize().expect("JIANMU_MCP_SERVERS lacks a server; see docs/verification.md")
}

/// A `sleep` that can be told from any other, even inside a sandbox's own process numbers.
pub struct Sleeper(String);

impl Sleeper {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(format!("120.{}{:04}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn command(&self) -> String {
        format!("sleep {}", self.0)
    }

    /// Waits until exactly this many are running.
    pub async fn reaches(&self, count: usize) {
        let wanted = format!("sleep\0{}\0", self.0);
        let running = || {
            let processes = fs::read_dir("/proc").unwrap().flatten();
            let lines = processes.filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
            lines.filter(|line| line == wanted.as_bytes()).count()
        };
        until(&format!("{count} of `{}`", self.command()), || running() == count).await;
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(45), "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
