//! Ready-made tools: a calculator, files in one folder, and a sandboxed shell.
//!
//! ```
//! use jianmu::tool::builtin::Files;
//!
//! let tools = Files::new(".").tools()?;
//! assert!(tools.get("read_file").is_some() && tools.get("write_file").is_none());
//! # Ok::<(), jianmu::tool::builtin::SetupError>(())
//! ```

mod attributes;
#[cfg(feature = "calculator")]
mod calculator;
#[cfg(unix)]
mod caps;
mod edit;
mod encoding;
mod files;
mod folder;
#[cfg(unix)]
mod sandbox;
#[cfg(unix)]
mod shell;
mod write;

use std::io;
use std::path::PathBuf;

#[cfg(feature = "calculator")]
pub use self::calculator::calculator;
pub use self::files::Files;
#[cfg(unix)]
pub use self::shell::Shell;

/// How much text a tool returns, unless the host says otherwise.
const DEFAULT_MAX_BYTES: usize = 16 * 1024;

/// Why a built-in tool could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A folder is missing, or cannot be opened.
    #[error("cannot open the folder `{}`", path.display())]
    #[non_exhaustive]
    Folder {
        /// The folder, as the host gave it.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The shell's sandbox is not installed, and `Shell::unsandboxed` was not called.
    #[error(
        "the shell tool needs Linux with bubblewrap, and `bwrap` was not found; install it, or call \
         `Shell::unsandboxed` to give commands all of this program's rights"
    )]
    NoSandbox,
}
