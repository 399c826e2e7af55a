//! A few lines on the terminal that say what a run is doing.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::core::board::Board;
use crate::core::description::export::one_line;
use crate::core::description::status::NodeStatus;
use crate::core::event::{Event, EventKind};
use crate::core::hub::Events;
use crate::core::state::State;
use crate::run::runner::Runner;

const FRAME: Duration = Duration::from_millis(80);
const MAX_PATHS: usize = 4;
/// How many characters of the text that is being written are shown.
const TAIL: usize = 240;

/// Shows a run's progress on standard error: the running nodes, the text that a model is writing, and the
/// tokens spent. It is shown until it is dropped. If standard error is not a terminal, it does nothing and
/// costs nothing.
///
/// ```
/// use jianmu::prelude::*;
///
/// # #[tokio::main] async fn main() -> Result<(), jianmu::RunError> {
/// let mut runner = Runner::new(tree! { <()> jianmu::nodes::log(message = "hi") }, ());
/// let view = jianmu::ProgressView::of_runner(&mut runner);
/// assert!(matches!(runner.run().await?, Outcome::Succeeded));
/// view.suspend(|| println!("done"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "it is shown until it is dropped"]
pub struct ProgressView {
    bar: ProgressBar,
    /// Dropping the sender stops the thread.
    painter: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl ProgressView {
    /// A view of one runner.
    pub fn of_runner<S: State>(runner: &mut Runner<S>) -> Self {
        Self::start(|| (Some(runner.board(None)), runner.shared().events.subscribe()))
    }

    /// A view of a swarm, which shows the agents that have acted most recently.
    #[cfg(feature = "swarm")]
    pub fn of_swarm(swarm: &crate::swarm::Swarm) -> Self {
        Self::start(|| (None, swarm.events()))
    }

    /// Takes the view off the screen while `print` runs.
    pub fn suspend<R>(&self, print: impl FnOnce() -> R) -> R {
        self.bar.suspend(print)
    }

    fn start(connect: impl FnOnce() -> (Option<Arc<Board>>, Events)) -> Self {
        let bar = ProgressBar::new_spinner();
        if bar.is_hidden() {
            return Self { bar, painter: None };
        }
        let style = ProgressStyle::with_template("{spinner:.blue} {elapsed:.dim} {msg}");
        if let Ok(style) = style {
            bar.set_style(style);
        }
        let (board, mut events) = connect();
        let (stop, stopped) = mpsc::channel();
        let painted = bar.clone();
        let paint = move || {
            let mut screen = Screen::default();
            while stopped.recv_timeout(FRAME) == Err(mpsc::RecvTimeoutError::Timeout) {
                // A run that is faster than this thread must not keep it from drawing.
                for event in std::iter::from_fn(|| events.try_recv()).take(8192) {
                    screen.note(&event);
                }
                painted.set_message(screen.text(board.as_deref()));
                painted.tick();
            }
        };
        let thread = std::thread::Builder::new().name("jianmu-progress".into()).spawn(paint);
        Self { bar, painter: thread.ok().map(|thread| (stop, thread)) }
    }
}

impl Drop for ProgressView {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.painter.take() {
            drop(stop);
            let _ = thread.join();
        }
        self.bar.finish_and_clear();
    }
}

/// What the view shows, as worked out from the events so far.
#[derive(Default)]
struct Screen {
    input_tokens: u64,
    output_tokens: u64,
    doing: String,
    /// An agent, and the path that it last acted in.
    agents: VecDeque<(String, String)>,
    /// The agent and the path that `tail` comes from.
    writer: (Option<String>, String),
    tail: VecDeque<char>,
}

impl Screen {
    fn note(&mut self, event: &Event) {
        match event.kind() {
            EventKind::ModelStarted { model, .. } => self.doing = format!("asking {model}"),
            EventKind::ToolStarted { tool, .. } => self.doing = format!("running {tool}"),
            EventKind::Requested { request } => {
                self.doing = format!("asks about {}", request.name())
            }
            EventKind::ToolFinished { .. } => self.doing.clear(),
            EventKind::Text { text } | EventKind::Reasoning { text } => self.write(event, text),
            EventKind::Discard {} | EventKind::ModelFailed { .. } => self.tail.clear(),
            EventKind::ModelFinished { input_tokens, output_tokens, .. } => {
                self.input_tokens = self.input_tokens.saturating_add(input_tokens.unwrap_or(0));
                self.output_tokens = self.output_tokens.saturating_add(output_tokens.unwrap_or(0));
                self.doing.clear();
                self.tail.clear();
            }
            _ => {}
        }
        if let Some(agent) = event.agent() {
            self.agents.retain(|(other, _)| other != agent);
            let has_ended =
                matches!(event.kind(), EventKind::AgentEnded { .. } | EventKind::AgentKilled {});
            if !has_ended {
                self.agents.push_front((agent.to_owned(), event.path().to_owned()));
                self.agents.truncate(MAX_PATHS);
            }
        }
    }

    /// Appends streamed text. If several models write at once, only the first is shown, until it ends.
    fn write(&mut self, event: &Event, text: &str) {
        let writer = (event.agent().map(String::from), event.path().to_owned());
        if self.tail.is_empty() || self.writer == writer {
            self.writer = writer;
            self.tail.extend(text.chars());
            self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        }
    }

    fn text(&self, board: Option<&Board>) -> String {
        let mut lines = vec![format!(
            "{} tokens in, {} out  {}",
            self.input_tokens, self.output_tokens, self.doing
        )];
        if let Some(board) = board {
            lines.extend(running_paths(board));
        }
        for (agent, path) in &self.agents {
            lines.push(format!("  {agent}: {path}"));
        }
        if !self.tail.is_empty() {
            lines.push(format!("  │ {}", String::from_iter(&self.tail)));
        }
        Vec::from_iter(lines.iter().map(|line| one_line(line))).join("\n")
    }
}

/// A line for each running node that has no running child.
fn running_paths(board: &Board) -> Vec<String> {
    let marks = board.frame().marks;
    let is_running =
        |id: &usize| marks.get(*id).is_some_and(|it| it.status() == NodeStatus::Running);
    let tips = board.nodes.children().into_iter().enumerate();
    let tips = tips.filter(|(id, children)| is_running(id) && !children.iter().any(is_running));
    let line = |(id, _): (usize, _)| match marks[id].running {
        1 => format!("  {}", board.nodes[id].path()),
        items => format!("  {} ×{items}", board.nodes[id].path()),
    };
    tips.take(MAX_PATHS).map(line).collect()
}
