//! The program `jianmu`, which looks after the runs in a store. It is no part of the API.

mod arguments;
mod commands;
mod error;
mod location;
mod output;
mod reports;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use self::arguments::Arguments;
use self::error::CliError;
use self::output::printable;

/// Does what the process's arguments say.
pub fn main() -> ExitCode {
    let (wants_json, result) = match Arguments::try_parse() {
        Ok(arguments) => (arguments.json, run(arguments)),
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            (true, Err(CliError::Usage(error.to_string())))
        }
        Err(error) => error.exit(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads has seen enough, as `head` does.
        Err(CliError::Io(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let line = match wants_json {
                true => serde_json::json!({ "error": error.to_string() }).to_string(),
                false => format!("error: {}", printable(&error.to_string())),
            };
            // There is nowhere left to report a failure of this.
            let _ = writeln!(std::io::stderr(), "{line}");
            ExitCode::from(error.exit_code())
        }
    }
}

fn run(arguments: Arguments) -> Result<(), CliError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(commands::run(arguments))
}
