//! The process behind a stdio server.

use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io};

use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::server::StdioServer;
use crate::core::lock;
use crate::tool::process::Group;

/// How long each step of stopping may take.
pub(super) const GRACE: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const TAIL_BYTES: usize = 2048;

/// The only environment variables that a server inherits. The others may hold the host's API keys.
#[cfg(not(windows))]
const INHERITED: &[&str] = &["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"];
#[cfg(windows)]
const INHERITED: &[&str] =
    &["APPDATA", "COMSPEC", "LOCALAPPDATA", "PATH", "PATHEXT", "SYSTEMROOT", "TEMP", "USERPROFILE"];

pub(super) struct Child {
    /// The process, and the task that reads its stderr. Dropping the `JoinSet` aborts that task.
    running: tokio::sync::Mutex<(Group, JoinSet<()>)>,
    /// The last [`TAIL_BYTES`] of the process's stderr.
    tail: Arc<Mutex<Vec<u8>>>,
}

impl Child {
    pub fn spawn(server: &StdioServer) -> io::Result<(Self, ChildStdout, ChildStdin)> {
        // Windows finds only an `.exe` by its bare name, and `npx` is a `.cmd`.
        let script = server.command.with_extension("cmd");
        let folders =
            env::var_os("PATH").filter(|_| cfg!(windows) && server.command.extension().is_none());
        let script = folders
            .iter()
            .flat_map(env::split_paths)
            .map(|it| it.join(&script))
            .find(|it| it.is_file());
        let mut command = Command::new(script.as_ref().unwrap_or(&server.command));
        let inherited = INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?)));
        command.args(&server.args).env_clear().envs(inherited).envs(&server.env);
        if let Some(folder) = &server.cwd {
            command.current_dir(folder);
        }
        let (mut group, stdout, stderr) = Group::spawn(command.stdin(Stdio::piped()))?;
        group.end_with_host();
        let stdin = group.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let tail = Arc::default();
        let mut draining = JoinSet::new();
        draining.spawn(drain(stderr, Arc::clone(&tail)));
        Ok((Self { running: (group, draining).into(), tail }, stdout, stdin))
    }

    /// Whether the process has exited, or is being stopped.
    pub fn has_exited(&self) -> bool {
        self.running.try_lock().map_or(true, |mut running| running.0.has_exited())
    }

    /// Stops the server: waits for it to exit, then asks it to, then kills it. Gives the exit status if it
    /// exited by itself.
    pub async fn stop(&self) -> Option<ExitStatus> {
        let (group, draining) = &mut *self.running.lock().await;
        let exited = timeout(GRACE, group.wait()).await;
        if exited.is_err() {
            group.terminate();
            if timeout(GRACE, group.wait()).await.is_err() {
                group.kill();
                let _ = timeout(GRACE, group.wait()).await;
            }
        }
        // The end of its stderr may still be in the pipe.
        let _ = timeout(GRACE, draining.join_next()).await;
        exited.ok()?.ok()
    }

    /// The end of what the server wrote to stderr.
    pub fn tail(&self) -> String {
        let tail = lock(&self.tail);
        let text = String::from_utf8_lossy(&tail);
        // A word that was cut could be the end of a secret, which would no longer be recognised.
        let is_cut = tail.len() == TAIL_BYTES;
        text.trim_start_matches(|c: char| is_cut && !c.is_whitespace()).trim().to_owned()
    }
}

/// Runs `work`, which reads from `child`, and checks now and then whether the server has died. If so, its
/// process group is killed, because a process that the server started could keep stdout open for ever.
pub(super) async fn watching<T>(child: Option<&Child>, work: impl Future<Output = T>) -> T {
    let Some(child) = child else { return work.await };
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(result) = timeout(WATCH_INTERVAL, &mut work).await {
            return result;
        }
        if child.has_exited() {
            return work.await;
        }
    }
}

async fn drain(mut stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; 16 * 1024];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        let mut tail = lock(&tail);
        tail.extend_from_slice(&buffer[..count]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}
