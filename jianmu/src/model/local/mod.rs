//! A model that runs in this process, on the CPU.

mod folder;
mod gguf;
mod grammar;
mod hub;
mod network;
mod notices;
mod prompt;
mod reader;
mod sampling;
mod session;
mod source;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use async_trait::async_trait;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::hub::Hub;
use self::notices::Notices;
use self::reader::Piece;
use self::session::{Question, Session};
use self::source::Source;
use super::{Delta, DeltaSink, ModelError, ModelErrorKind, ModelRequest, Provider, Reply};
use crate::core::failure::panic_message;

/// A model of the SmolLM2 or Qwen families that runs in this process.
///
/// The model is downloaded and loaded by [`Model::prepare`](super::Model::prepare) or by its first call, on a thread
/// of its own, and says so on standard error. It answers one call at a time.
///
/// ```no_run
/// use jianmu::model::{Local, Model};
///
/// # #[tokio::main] async fn main() -> Result<(), jianmu::model::ModelError> {
/// let model = Model::new(Local::new("HuggingFaceTB/SmolLM2-1.7B-Instruct")?);
/// model.prepare().await?;
/// # Ok(()) }
/// ```
pub struct Local {
    name: String,
    is_quiet: bool,
    jobs: mpsc::Sender<Job>,
}

/// A call, as it is sent to the model's thread.
struct Job {
    /// With no question, the job only loads the model.
    question: Option<Question>,
    is_quiet: bool,
    /// Carries the answer back. It closes when the caller drops its future.
    updates: UnboundedSender<JobUpdate>,
}

enum JobUpdate {
    Piece(Piece),
    End(Result<Option<Reply>, ModelError>),
}

impl Local {
    /// The model `name`: a folder or a GGUF file, or `OWNER/REPO` or `OWNER/REPO/FILE.gguf` on Hugging Face.
    ///
    /// # Errors
    ///
    /// [`Config`](ModelErrorKind::Config), if it is none of those. Nothing is read or downloaded yet.
    pub fn new(name: &str) -> Result<Self, ModelError> {
        Self::with_variables(name, &super::env::variable)
    }

    pub(super) fn with_variables(
        name: &str,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, ModelError> {
        let source = Source::named(name)?;
        let hub = Hub::new(variable);
        let (jobs, inbox) = mpsc::channel();
        let title = format!("local:{name}");
        std::thread::Builder::new()
            .name("jianmu-local".into())
            .spawn(move || serve(&title, &source, &hub, inbox))
            .map_err(|error| {
                run_error(format!("cannot start a thread for `local:{name}`: {error}"))
            })?;
        Ok(Self { name: name.to_owned(), is_quiet: false, jobs })
    }

    /// Prints nothing while it downloads and loads.
    #[must_use]
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    async fn ask(
        &self,
        question: Option<Question>,
        deltas: DeltaSink<'_>,
    ) -> Result<Option<Reply>, ModelError> {
        let (updates, mut received) = unbounded_channel();
        let _ = self.jobs.send(Job { question, is_quiet: self.is_quiet, updates });
        loop {
            match received
                .recv()
                .await
                .ok_or_else(|| run_error("the local model's thread has ended"))?
            {
                JobUpdate::Piece(Piece::Text(text)) => deltas(Delta::Text(&text)),
                JobUpdate::Piece(Piece::Reasoning(text)) => deltas(Delta::Reasoning(&text)),
                JobUpdate::End(end) => return end,
            }
        }
    }
}

/// The model's thread. It runs jobs until the provider is dropped. A model that failed to load is tried again by the next job.
fn serve(title: &str, source: &Source, hub: &Hub, jobs: mpsc::Receiver<Job>) {
    let mut loaded = None;
    for Job { question, is_quiet, updates } in jobs.iter().filter(|job| !job.updates.is_closed()) {
        let work = || {
            let mut session = match loaded.take() {
                Some(session) => session,
                None => Session::new(source.open(hub, &Notices::new(title, is_quiet))?)?,
            };
            let report = |piece| _ = updates.send(JobUpdate::Piece(piece));
            let answer = question.map(|it| session.answer(&it, &report, &|| !updates.is_closed()));
            loaded = Some(session);
            answer.transpose()
        };
        // The libraries panic on some damaged files.
        let end = catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|panic| Err(run_error(panic_message(&*panic))));
        let _ = updates.send(JobUpdate::End(end.map_err(|error| error.about(title))));
    }
}

#[async_trait]
impl Provider for Local {
    fn name(&self) -> &str {
        &self.name
    }

    fn protocol(&self) -> &str {
        "local"
    }

    async fn prepare(&self) -> Result<(), ModelError> {
        self.ask(None, &mut |_| {}).await.map(drop)
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let answer = self.ask(Some(Question::new(&request)?), deltas).await?;
        answer.ok_or_else(|| run_error("it gave no answer"))
    }
}

impl fmt::Debug for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Local").field("name", &self.name).finish_non_exhaustive()
    }
}

/// An error that means that the model's files are missing, damaged or unsupported.
fn bad_model(why: impl fmt::Display) -> ModelError {
    ModelError::new(ModelErrorKind::Config, why.to_string())
}

/// An error that came up while the model ran. Trying again would not help.
fn run_error(why: impl fmt::Display) -> ModelError {
    ModelError::new(ModelErrorKind::Provider, why.to_string()).with_should_retry(false)
}
