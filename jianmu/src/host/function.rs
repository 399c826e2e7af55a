//! A run that is one async function. It has no state to resume from, so it is replayed.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use jianmu_macros::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hosted::HostedRun;
use crate::core::BoxError;
use crate::core::failure::Fatal;
use crate::core::future::Boxed;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::journal::ctx::Ctx;
use crate::journal::handover::Handover;
use crate::journal::recorder::Recorder;
use crate::run::runner::Runner;
use crate::tick::Tick;
use crate::tick::ctx_slot::CtxSlot;
use crate::tick::entry::{Entry, Probe};
use crate::tick::node::Node;
use crate::tick::progress::Progress;

type FunctionFuture = Boxed<'static, Result<Value, BoxError>>;

/// The supervised run of the function `name`. `start` is called for each attempt. If the run is given a
/// [`Handover`] as an extension, it takes over those records before it starts.
pub(crate) fn function_runner(
    name: &'static str,
    start: impl Fn(Box<Ctx>) -> FunctionFuture + Send + Unpin + 'static,
) -> HostedRun {
    let function = Function {
        id: NodeId::new(),
        name,
        start,
        entry: Entry::default(),
        recorder: None,
        call: None,
    };
    HostedRun::supervised(Runner::new(function, Returned::default()), |state| {
        Ok(state.result.clone())
    })
}

#[derive(State, Default, Serialize, Deserialize)]
struct Returned {
    result: Value,
}

/// The whole tree of such a run. There can be very many, so it is kept small.
struct Function<F> {
    id: NodeId,
    name: &'static str,
    start: F,
    entry: Entry,
    /// It outlasts a failed attempt, for the next one to replay.
    recorder: Option<Arc<Recorder>>,
    call: Option<FunctionFuture>,
}

impl<F: Fn(Box<Ctx>) -> FunctionFuture> Function<F> {
    fn poll(&mut self, tick: &mut Tick<'_>) -> Poll<Result<Value, BoxError>> {
        if self.call.is_none()
            && let Some(handover) = tick.run.shared().extension::<Handover>()
            && let Err(error) = tick.run.shared().journal.take_over(&handover)
        {
            return Poll::Ready(Err(Fatal::new(error).into()));
        }
        let call = self.call.get_or_insert_with(|| {
            let mut cx = CtxSlot::default().enter_as(&mut self.entry, &self.id, tick).copy();
            self.recorder = Some(cx.record_whole_run(self.recorder.take()));
            (self.start)(cx.into())
        });
        let Some(recorder) = &self.recorder else { return Poll::Pending };
        if let Some(fault) = recorder.take_fault() {
            return Poll::Ready(Err(Fatal::new(fault).into()));
        }
        self.entry.pass_on_stop(tick);
        let probe = Probe::new(tick.run);
        let waker = probe.as_ref().map_or_else(|| tick.run.waker(), |probe| &probe.waker);
        let Poll::Ready(result) = call.as_mut().poll(&mut Context::from_waker(waker)) else {
            let is_probed = probe.is_some();
            self.entry.wait(&self.id, probe, tick);
            if is_probed && recorder.note_wait() {
                tick.run.shared().journal.keep_in_memory(recorder.entry);
            }
            return Poll::Pending;
        };
        let is_admitted =
            if result.is_ok() { recorder.admit_end() } else { recorder.admit_failure() };
        if !is_admitted {
            // The recorder has stopped the run.
            *call = Box::pin(std::future::pending());
            return Poll::Pending;
        }
        Poll::Ready(result)
    }
}

impl<F: Fn(Box<Ctx>) -> FunctionFuture + Send + Unpin + 'static> Node<Returned> for Function<F> {
    fn tick(self: Pin<&mut Self>, state: &mut Returned, tick: &mut Tick<'_>) -> Status {
        let this = self.get_mut();
        let Poll::Ready(result) = this.poll(tick) else { return Status::Running };
        tick.state_changed();
        match result {
            Ok(value) => {
                state.result = value;
                this.call = None;
                this.recorder = None;
                this.entry.end(tick);
                Status::Success
            }
            Err(error) => {
                this.entry.note_return(&this.id, tick);
                tick.note_failed_function(&this.id);
                Pin::new(&mut *this).halt(tick);
                tick.fail(&this.id, error)
            }
        }
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.get_mut();
        // A function that has been loaded and not polled yet has made no attempt here.
        let (Some(call), Some(recorder)) = (this.call.take(), &this.recorder) else { return };
        recorder.begin_ending();
        drop(call);
        if !tick.run.shared().is_abandoned.load(Ordering::Acquire) {
            recorder.end_attempt();
        }
        this.entry.leave();
    }

    fn describe(&self, outline: &mut Outline) {
        let info = NodeInfo { uses_ctx: true, is_function: true, ..NodeInfo::new(self.name) };
        outline.node(info, &self.id, |_| {});
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.get_mut();
        this.entry.persist_leaf(&this.id, progress);
    }
}
