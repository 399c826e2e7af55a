//! The command line. Its doc comments are the program's help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use serde_json::Value;

use super::error::EXIT_CODES;
use crate::core::request::{Answer, typed_value};

/// Looks after the runs in a jianmu store.
#[derive(Parser)]
#[command(name = "jianmu", version, after_help = EXIT_CODES, arg_required_else_help = true)]
pub(super) struct Arguments {
    /// A SQLite file, or a PostgreSQL URL
    #[arg(env = "JIANMU_STORE", hide_env_values = true)]
    pub store: Option<String>,
    /// The PostgreSQL schema that holds the store
    #[arg(long, global = true, default_value = "jianmu")]
    pub schema: String,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print the address of a page that shows and steers the runs, and serve it until Ctrl-C
    Studio {
        /// The port on 127.0.0.1; 0 takes a free one
        #[arg(long, default_value_t = 0)]
        port: u16,
    },
    /// List the runs
    List {
        /// Only those that stand so
        #[arg(long)]
        status: Option<Status>,
    },
    /// List the open requests of all runs
    Requests,
    /// Show a run: how it stands, its requests, its nodes and its state
    Show {
        run: String,
        /// As it stood after this step
        #[arg(long)]
        step: Option<u64>,
    },
    /// Answer a request
    Answer {
        run: String,
        request: String,
        #[command(flatten)]
        answer: AnswerChoice,
    },
    /// Send a signal
    Send {
        run: String,
        /// The signal's name, which `show` lists
        signal: String,
        /// Its value, as JSON. The run passes over one that does not fit the signal's type
        #[arg(default_value = "null", value_parser = typed_value, allow_negative_numbers = true)]
        value: Value,
        /// Drop the signal if the run has had one with this key
        #[arg(long)]
        key: Option<String>,
    },
    /// Cancel a run. It ends once a worker has acted on that
    Cancel { run: String },
    /// Pause a run
    Pause { run: String },
    /// Let a paused run carry on
    Resume { run: String },
    /// Let workers claim a stuck run again
    Retry { run: String },
    /// Make a new run that carries on from a step. Effects after that step happen again in it
    Fork {
        run: String,
        new_run: String,
        /// By default, the latest
        #[arg(long)]
        step: Option<u64>,
        /// Have the workers of this tree run it. By default nobody does
        #[arg(long)]
        tree: Option<String>,
    },
    /// Forget old steps, or delete old runs
    Prune(Pruning),
    /// Write a copy of the store to a new file, while it is in use. For PostgreSQL this runs pg_dump
    #[command(alias = "back-up")]
    Backup { file: PathBuf },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Running,
    Suspended,
    Paused,
    Stuck,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct AnswerChoice {
    /// Run the call. For an unknown outcome, run it again
    #[arg(long)]
    approve: bool,
    /// Do not run it, for this reason
    #[arg(long, value_name = "REASON")]
    deny: Option<String>,
    /// Run the call with these arguments
    #[arg(long, value_name = "JSON", value_parser = typed_value)]
    edit: Option<Value>,
    /// Answer a question. For an unknown outcome or a decision, go on with this result
    #[arg(long, value_name = "JSON", value_parser = typed_value, allow_negative_numbers = true)]
    value: Option<Value>,
}

impl From<AnswerChoice> for Answer {
    fn from(AnswerChoice { deny, edit, value, .. }: AnswerChoice) -> Self {
        deny.map(Self::Deny)
            .or(edit.map(Self::Edit))
            .or(value.map(Self::Value))
            .unwrap_or(Self::Approve)
    }
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub(super) struct Pruning {
    /// Only this run
    pub run: Option<String>,
    /// Keep the last N steps of each run, with their events
    #[arg(long, group = "what", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub keep_steps: Option<u64>,
    /// Delete the runs that finished longer ago than this, such as 30days, unless they have an open request
    #[arg(long, group = "what", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub finished: Option<Duration>,
    /// Only say what would go
    #[arg(long)]
    pub dry_run: bool,
}
