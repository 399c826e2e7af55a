//! The shell tool.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;
use std::{fmt, fs, io};

use async_trait::async_trait;
use futures_util::future::{Either, join3, select};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::caps::Caps;
use super::sandbox::{self, Bubblewrap};
use super::{DEFAULT_MAX_BYTES, SetupError};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::tool::function::argument;
use crate::tool::process::Group;
use crate::tool::schema::Parameters;
use crate::tool::{Tool, ToolSet};

/// A builder for the tool `shell`, which runs `sh -c` in a bubblewrap sandbox. Call [`tools`](Self::tools) to
/// get the tool. Unix only.
///
/// A command sees its folder as `/workspace`, the system's programs, and a `/tmp` of its own. It has
/// no network and none of the host's environment. Everything that it started is killed when it ends,
/// when its time is up, and when the call is dropped. Its memory, its processes and its `/tmp` have caps;
/// its CPU use, and what it writes to its folder, do not.
#[derive(Clone)]
#[must_use]
pub struct Shell {
    folder: PathBuf,
    readable: Vec<PathBuf>,
    env: BTreeMap<String, String>,
    bubblewrap: Option<PathBuf>,
    sandboxed: bool,
    network: bool,
    timeout: Duration,
    max_bytes: usize,
    caps: Caps,
}

impl Shell {
    /// A shell that can write to `folder`, and to nothing else of the host's.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            readable: Vec::new(),
            env: BTreeMap::new(),
            bubblewrap: None,
            sandboxed: true,
            network: false,
            timeout: Duration::from_secs(30),
            max_bytes: DEFAULT_MAX_BYTES,
            caps: Caps::default(),
        }
    }

    /// Sets whether commands share the host's network, including its loopback services. By default they do
    /// not.
    pub fn network(mut self, network: bool) -> Self {
        self.network = network;
        self
    }

    /// Lets commands read another folder, such as a toolchain, at the path that it has on the host.
    pub fn readable(mut self, folder: impl Into<PathBuf>) -> Self {
        self.readable.push(folder.into());
        self
    }

    /// Sets a variable. Commands start with only `PATH`, `HOME` and `LANG`.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets how long one command may run. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets how much of stdout, and of stderr, is kept. The default is 16 KiB of each.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Sets how much memory a sandboxed command may use. A single process cannot allocate more, and several
    /// processes that together use more are killed. The default is 2 GiB.
    pub fn max_memory_bytes(mut self, bytes: u64) -> Self {
        self.caps.memory_bytes = bytes;
        self
    }

    /// How many processes and threads a sandboxed command may have at once. The default is 512.
    pub fn max_processes(mut self, processes: u32) -> Self {
        self.caps.processes = processes;
        self
    }

    /// How much a sandboxed command may put in `/tmp`, and in `/dev/shm`. The default is 512 MiB in each.
    pub fn max_tmp_bytes(mut self, bytes: u64) -> Self {
        self.caps.tmp_bytes = bytes;
        self
    }

    /// Where `bwrap` is, if it is not on the `PATH`.
    pub fn bubblewrap(mut self, program: impl Into<PathBuf>) -> Self {
        self.bubblewrap = Some(program.into());
        self
    }

    /// Runs commands with no sandbox, and so with this program's access to files and the network.
    ///
    /// The time and output limits still hold, but the other caps do not, and a process that leaves its
    /// group is not killed.
    pub fn unsandboxed(mut self) -> Self {
        self.sandboxed = false;
        self
    }

    /// Makes the tool.
    ///
    /// # Errors
    ///
    /// If a folder cannot be opened, or the sandbox is wanted and `bwrap` is missing.
    pub fn tools(mut self) -> Result<ToolSet, SetupError> {
        for path in self.readable.iter_mut().chain([&mut self.folder]) {
            *path = fs::read_dir(&*path)
                .and_then(|_| std::path::absolute(&*path))
                .map_err(|source| SetupError::Folder { path: path.clone(), source })?;
        }
        let mut bwrap = None;
        if self.sandboxed {
            bwrap =
                Some(Bubblewrap::find(self.bubblewrap.as_deref()).ok_or(SetupError::NoSandbox)?);
        }
        let description = format!(
            "Runs a command with `sh` in the working folder, for at most {:?}. Only files in that \
             folder last until the next command.{}",
            self.timeout,
            if self.sandboxed && !self.network { " There is no network." } else { "" }
        );
        let spec = Parameters::default()
            .with::<String>("command", "The command line.", true)
            .into_spec("shell", &description);
        Ok(ToolSet::new().with(ShellTool { spec, bwrap, settings: self }))
    }
}

impl fmt::Debug for Shell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shell")
            .field("folder", &self.folder)
            .field("sandboxed", &self.sandboxed)
            .field("network", &self.network)
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}

struct ShellTool {
    spec: ToolSpec,
    bwrap: Option<Bubblewrap>,
    settings: Shell,
}

impl ShellTool {
    fn command(&self, line: &str) -> Command {
        let Shell { folder, readable, network, env, caps, .. } = &self.settings;
        let (mut command, home) = match &self.bwrap {
            Some(bwrap) => (
                sandbox::shell(bwrap, folder, readable, *network, *caps),
                Path::new(sandbox::FOLDER),
            ),
            None => (Command::new("/bin/sh"), folder.as_path()),
        };
        command.args(["-c", "--", line]).current_dir(folder).stdin(Stdio::null());
        command.env_clear().env("HOME", home).env("LANG", "C.UTF-8");
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin").envs(env);
        command
    }
}

#[async_trait]
impl Tool for ShellTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, _: &Ctx) -> Result<String, BoxError> {
        let Shell { timeout: limit, max_bytes, caps, .. } = self.settings;
        let line: String = argument(arguments, "command")?;
        let (mut group, stdout, stderr) = Group::spawn(&mut self.command(&line))
            .map_err(|error| format!("cannot start the command: {error}"))?;
        // Bubblewrap ends with the host by itself.
        if self.bwrap.is_none() {
            group.end_with_host();
        }
        let mut out = CapturedOutput::default();
        let mut err = CapturedOutput::default();
        let watched = group.child.id().filter(|_| self.bwrap.is_some());
        let cap_passed = async {
            match watched {
                Some(bwrap) => caps.passed_below(bwrap).await,
                None => std::future::pending().await,
            }
        };
        let running = join3(group.wait(), out.read(stdout, max_bytes), err.read(stderr, max_bytes));
        let ended = match timeout(limit, select(pin!(running), pin!(cap_passed))).await {
            Ok(Either::Left(((status, ..), _))) => Ok(status),
            Ok(Either::Right((reason, _))) => Err(format!("because {reason}")),
            Err(_) => Err(format!("after {limit:?}")),
        };
        let output = out.section("stdout") + &err.section("stderr");
        let status = ended.map_err(|why| format!("the command was killed {why}{output}"))??;
        Ok(match status.code() {
            Some(code) => format!("exit code {code}{output}"),
            None => format!("ended by {status}{output}"),
        })
    }
}

/// The first bytes of a command's stdout or stderr, and how many it wrote in all.
#[derive(Default)]
struct CapturedOutput {
    kept: Vec<u8>,
    length: u64,
}

impl CapturedOutput {
    /// Reads on past the limit, so that the command never waits on a full pipe.
    async fn read(&mut self, mut pipe: impl AsyncRead + Unpin, limit: usize) -> io::Result<()> {
        let mut buffer = vec![0; 32 * 1024];
        while let count @ 1.. = pipe.read(&mut buffer).await? {
            self.kept.extend_from_slice(&buffer[..count.min(limit - self.kept.len())]);
            self.length += count as u64;
        }
        Ok(())
    }

    fn section(&self, name: &str) -> String {
        if self.length == 0 {
            return String::new();
        }
        if self.length == self.kept.len() as u64 {
            let text = String::from_utf8_lossy(&self.kept);
            return format!("\n{name}:\n{}", text.strip_suffix('\n').unwrap_or(&text));
        }
        let shown = whole_characters(&self.kept);
        let text = String::from_utf8_lossy(shown);
        format!("\n{name}:\n{text}\n[Cut at byte {} of {}.]", shown.len(), self.length)
    }
}

/// `bytes` without a last character that a cut has left incomplete.
fn whole_characters(bytes: &[u8]) -> &[u8] {
    let is_incomplete = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let end = (bytes.len().saturating_sub(3)..bytes.len()).find(is_incomplete);
    &bytes[..end.unwrap_or(bytes.len())]
}
