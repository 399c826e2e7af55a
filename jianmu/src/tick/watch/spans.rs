//! The `tracing` spans of runs and nodes. `docs/reference/observing.md` lists their fields.

use tracing::field::Empty;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use crate::core::description::status::NodeStatus;
use crate::core::failure::FailureKind;
use crate::journal::shared::Shared;
use crate::tick::RunState;

/// Puts content in a run's spans: prompts, replies, tools' arguments and results, and errors' messages.
///
/// Give it to [`Runner::extension`](crate::Runner::extension), or to a swarm's builder. Without it, spans
/// hold only names, counts and statuses.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceContent;

/// The span that an agent of a swarm was spawned in.
pub(crate) struct SpawnedIn(Span);

impl SpawnedIn {
    pub fn here() -> Option<std::sync::Arc<Self>> {
        Some(Span::current()).filter(|span| !span.is_disabled()).map(|span| Self(span).into())
    }
}

/// False, at the cost of one load, if no subscriber could want a span.
#[inline(always)]
pub(crate) fn may_trace() -> bool {
    Level::INFO <= LevelFilter::current()
}

pub(crate) fn is_traced() -> bool {
    tracing::span_enabled!(target: "jianmu", Level::INFO)
}

impl Shared {
    pub fn traces_content(&self) -> bool {
        self.extension::<TraceContent>().is_some()
    }
}

/// Marks a span as failed. The `message` may hold content.
pub(crate) fn record_error(span: &Span, kind: impl serde::Serialize, message: Option<&str>) {
    let kind = serde_json::to_value(kind).unwrap_or_default();
    span.record("otel.status_code", "error");
    span.record("error.type", kind.as_str());
    span.record("otel.status_description", message);
}

/// A node's span. The root has the run's too, around its own.
pub(super) struct NodeSpan([Span; 2]);

impl NodeSpan {
    #[inline]
    pub fn if_traced(id: u32, run: &RunState) -> Option<Box<Self>> {
        (may_trace() && is_traced()).then(|| Box::new(Self::new(id, run)))
    }

    #[inline(never)]
    fn new(id: u32, run: &RunState) -> Self {
        let outer = if id == 0 && run.within.is_none() { run_span(run) } else { Span::none() };
        let inner = outer.in_scope(|| node_span(id, run).unwrap_or_else(Span::none));
        Self([outer, inner])
    }

    // A guard would borrow the span, and could not move between threads with its runner.
    pub fn enter(&self) {
        for span in &self.0 {
            span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
        }
    }

    pub fn exit(&self) {
        for span in self.0.iter().rev() {
            span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
        }
    }

    pub fn end(self, status: NodeStatus, run: &RunState) {
        let spans = self.0.into_iter().zip([true, false]).rev();
        for (span, is_run) in spans.filter(|(span, _)| !span.is_disabled()) {
            span.record("jianmu.status", status.word());
            if let Some(tree) = run.tree().filter(|_| status == NodeStatus::Failure) {
                let failure = run.cause.to_failure(tree);
                span.record("jianmu.failure.path", failure.path());
                let message = Some(failure.message()).filter(|_| run.shared().traces_content());
                // A node that says no is how a tree chooses.
                if is_run || failure.kind() != FailureKind::Condition {
                    record_error(&span, failure.kind(), message);
                }
            }
        }
    }
}

/// A span with the fields that [`NodeSpan::end`] fills in.
macro_rules! span {
    ($level:expr, $name:literal, $($fields:tt)*) => {
        tracing::span!(
            target: "jianmu",
            $level,
            $name,
            $($fields)*
            jianmu.status = Empty,
            jianmu.failure.path = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
            otel.status_description = Empty,
        )
    };
}

fn run_span(run: &RunState) -> Span {
    let shared = run.shared();
    let spawner = shared.extension::<SpawnedIn>();
    let _inside = spawner.as_ref().map(|spawner| spawner.0.enter());
    let agent = shared.events.agent();
    let root = run.tree().and_then(|tree| tree.get(0)).map_or("", |root| &root.name);
    let operation = if agent.is_some() { "invoke_agent" } else { "invoke_workflow" };
    span!(
        Level::INFO,
        "run",
        otel.name = format!("{operation} {root}"),
        gen_ai.operation.name = operation,
        gen_ai.agent.id = agent,
        jianmu.run.id = shared.journal.run_id(),
    )
}

fn node_span(id: u32, run: &RunState) -> Option<Span> {
    let node = run.tree()?.get(id)?;
    macro_rules! at {
        ($level:expr) => {
            span!(
                $level,
                "node",
                otel.name = &*node.name,
                jianmu.node.path = run.path_of(id),
                jianmu.node.kind = node.info.kind,
                jianmu.node.source = node.source.as_ref().map(|source| source.to_string()),
            )
        };
    }
    // A guard is entered on every tick, so it is too much for the usual level.
    Some(if node.info.can_wait { at!(Level::INFO) } else { at!(Level::DEBUG) })
}
