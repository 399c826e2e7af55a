//! Why a command has failed, and the exit code that says so.

use crate::core::signal::SignalError;
use crate::store::StoreError;

pub(super) const EXIT_CODES: &str = "Exit codes:
  0  Done
  1  The store or the system has failed
  2  The command is mistyped
  3  There is no such store, run or step
  4  The run does not take that, as it stands";

#[derive(Debug, thiserror::Error)]
pub(super) enum CliError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Studio(#[from] crate::studio::StudioError),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Refused(String),
}

impl CliError {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::Store(
                StoreError::NotFound(_) | StoreError::Signal(SignalError::NoSuchRun(_)),
            ) => 3,
            Self::Refused(_)
            | Self::Store(
                StoreError::Answer(_)
                | StoreError::Signal(_)
                | StoreError::Exists(_)
                | StoreError::Held(_)
                | StoreError::Stuck { .. },
            ) => 4,
            _ => 1,
        }
    }
}
