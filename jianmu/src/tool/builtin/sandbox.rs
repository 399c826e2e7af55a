//! The bubblewrap command line.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::caps::Caps;

/// Where commands see their folder, wherever it is on the host.
pub(super) const FOLDER: &str = "/workspace";

/// The folders that live in memory, and last for one command.
pub(super) const TEMPORARY: [&str; 2] = ["/tmp", "/dev/shm"];

/// What programs need in order to start. The rest of `/etc` may hold secrets.
const SYSTEM: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"];
/// What programs need in order to resolve names and check certificates.
const NETWORK: [&str; 6] = [
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
];

/// The `bwrap` program.
pub(super) struct Bubblewrap {
    program: PathBuf,
    /// Whether this `bwrap` has `--size`, which limits a temporary folder. It came in version 0.7.
    has_size: bool,
}

impl Bubblewrap {
    /// The program at `given`, or else `bwrap` on the `PATH`.
    pub fn find(given: Option<&Path>) -> Option<Self> {
        let program = find(given)?;
        let help = std::process::Command::new(&program).arg("--help").env_clear().output();
        let has_size =
            help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--size"));
        Some(Self { program, has_size })
    }
}

fn find(given: Option<&Path>) -> Option<PathBuf> {
    if let Some(given) = given {
        return given.canonicalize().ok().filter(|path| path.is_file());
    }
    // A relative entry could name a folder that commands can write to.
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join("bwrap"))
        .find(|path| path.is_absolute() && path.is_file())
}

/// A command that runs `/bin/sh` in the sandbox.
pub(super) fn shell(
    bwrap: &Bubblewrap,
    folder: &Path,
    readable: &[PathBuf],
    network: bool,
    caps: Caps,
) -> Command {
    let mut command = Command::new(&bwrap.program);
    // Under a root host, capabilities would let a command undo the read-only mounts.
    command.args(["--unshare-all", "--cap-drop", "ALL", "--as-pid-1", "--die-with-parent"]);
    if network {
        command.arg("--share-net");
    }
    for path in SYSTEM.iter().chain(NETWORK.iter().filter(|_| network)) {
        command.args(["--ro-bind-try", path, path]);
    }
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    // Bubblewrap refuses a size of 0, and one that nearly fills its type.
    let size = caps.tmp_bytes.clamp(1, isize::MAX as u64 / 2).to_string();
    for path in TEMPORARY {
        if bwrap.has_size {
            command.args(["--size", &size]);
        }
        command.args(["--tmpfs", path]);
    }
    for path in readable {
        command.arg("--ro-bind").args([path, path]);
    }
    command.arg("--bind").arg(folder).arg(FOLDER);
    command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", FOLDER, "--"]);
    // `setsid` keeps commands from typing into the host's terminal. Bubblewrap's `--new-session` is not used:
    // it leaves the process group before `--die-with-parent` takes effect, so a kill in between would miss.
    // Process 1 ignores signals, so an outer shell takes that place and runs the command as its child.
    let outer = format!(r#"{}; "$@"; exit"#, caps.ulimits());
    command.args(["setsid", "/bin/sh", "-c", &outer, "sh", "/bin/sh"]);
    command
}
