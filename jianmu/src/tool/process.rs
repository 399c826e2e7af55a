//! A child process whose descendants are killed with it.
//!
//! A crate such as `process-wrap` would add to the default build, for two system calls that `rustix` already
//! offers.

use std::io;
use std::process::{ExitStatus, Stdio};

#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

/// Waits for its input to close, which happens however the host ends. It then stops its own process group, in the
/// steps by which an MCP server is closed.
#[cfg(unix)]
const WATCHDOG: &str = "trap '' HUP INT TERM; read _; sleep 1; kill -TERM 0; sleep 1; kill -KILL 0";

/// A child process that leads a new process group. Dropping this kills the group, or only the child on
/// systems other than Unix.
pub(super) struct Group {
    pub child: Child,
    /// The group's id. It is forgotten once the leader is reaped, because another process may then get the
    /// same number.
    #[cfg(unix)]
    id: Option<Pid>,
    /// A member of the group that runs [`WATCHDOG`]. Its input stays open for as long as this value lives.
    #[cfg(unix)]
    _watchdog: Option<Child>,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        #[cfg(unix)]
        command.process_group(0);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let group = Self {
            #[cfg(unix)]
            id: child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)),
            #[cfg(unix)]
            _watchdog: None,
            child,
        };
        let (stdout, stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((group, stdout, stderr))
    }

    /// Makes the group end even if the host dies without dropping this value. Ctrl-C does not reach another process
    /// group, and `PR_SET_PDEATHSIG` needs unsafe code and covers only one process.
    pub fn end_with_host(&mut self) {
        #[cfg(unix)]
        if let Some(id) = self.id {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", WATCHDOG]).process_group(id.as_raw_nonzero().get());
            command
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
                .current_dir("/");
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            // A system with no shell can still run the child.
            self._watchdog = command.spawn().ok();
        }
    }

    /// Waits for the leader to exit, and then kills whatever it left running.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await;
        self.kill();
        status
    }

    /// Whether the leader has exited. If so, whatever it left running is killed.
    #[cfg(feature = "mcp")]
    pub fn has_exited(&mut self) -> bool {
        let has_exited = matches!(self.child.try_wait(), Ok(Some(_)));
        if has_exited {
            self.kill();
        }
        has_exited
    }

    /// Asks the whole group to exit.
    #[cfg(feature = "mcp")]
    pub fn terminate(&self) {
        #[cfg(unix)]
        if let Some(id) = self.id {
            let _ = kill_process_group(id, Signal::TERM);
        }
    }

    /// Errors are ignored: they mean that nothing is left to kill.
    pub fn kill(&mut self) {
        #[cfg(unix)]
        if let Some(id) = self.id.take() {
            let _ = kill_process_group(id, Signal::KILL);
        }
        let _ = self.child.start_kill();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}
