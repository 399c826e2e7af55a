//! Runs the tool calls of one reply. All the calls are checked first, and all their approvals are asked for at once.
//! The calls then run in order, and neighbours that may run in parallel do so.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::call_checks;
use super::chat::Chat;
use super::config::Agent;
use super::error::AgentError;
use super::tool_call::{FinishedCall, PlannedCall, StartPermit};
use crate::journal::callers::TurnAttempts;
use crate::journal::ctx::Ctx;
use crate::journal::effect::Progress;
use crate::model::Message;
use crate::tool::Next;
use crate::tool::invoke::StoredBy;

/// However many calls a model makes, no more than this run together.
const MAX_PARALLEL_CALLS: usize = 32;

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

struct RunningCall {
    /// The position of the call in the reply.
    index: usize,
    effect_name: String,
    is_parallel: bool,
    permit: StartPermit,
    /// Whether the call is polled before it has its permit.
    starts_early: bool,
    future: Boxed<FinishedCall>,
}

#[derive(Default)]
enum Stage {
    #[default]
    New,
    /// The agent's sources are being asked for their tools.
    Listing(Boxed<Result<Agent, AgentError>>),
    Checking(Boxed<Result<Vec<PlannedCall>, AgentError>>),
    Running(Vec<RunningCall>),
}

impl Stage {
    fn checking(chat: &Chat, agent: &Agent, cx: &Ctx) -> Self {
        let calls = chat
            .unfinished()
            .map(|(index, call)| (index, chat.effect_name(index), call.clone()))
            .collect();
        let agent = agent.for_turn(chat).into_owned();
        let earlier =
            agent.0.max_turn_calls.map_or(0, |_| call_checks::calls_made_in_turn(chat, &agent));
        Self::Checking(Box::pin(call_checks::plan(calls, earlier, agent, cx.copy())))
    }
}

#[derive(Default)]
pub(super) struct Batch {
    stage: Stage,
    /// How the turn can get another attempt, if its chat is in a key.
    pub attempts: TurnAttempts,
    /// The number by which the journal knows the chat of the running calls.
    chat_number: u64,
    /// The number of the flush that stores the results so far. No further call starts until that is stored, or a
    /// crash would leave a finished call with an unknown outcome.
    flush: u64,
    /// Whether the chat has changed since the caller last reset this.
    pub wrote: bool,
    /// Why the turn fails, once the results so far are stored.
    failure: Option<AgentError>,
}

impl Batch {
    /// Advances the chat's pending calls. Work starts only when `may_start` says so.
    pub fn poll(
        &mut self,
        chat: &mut Chat,
        (agent, cx, stored_by): (&Agent, &Ctx, StoredBy),
        may_start: &mut dyn FnMut() -> bool,
        task: &mut Context<'_>,
    ) -> Poll<Result<(), AgentError>> {
        loop {
            let is_stored = cx.shared.journal.is_stored(self.flush);
            match &mut self.stage {
                Stage::New if chat.pending_calls().next().is_none() => {
                    return if is_stored { Poll::Ready(self.end(chat)) } else { Poll::Pending };
                }
                Stage::New if agent.0.tools.is_live() => {
                    let (agent, cx) = (agent.clone(), cx.copy());
                    self.stage = Stage::Listing(Box::pin(async move {
                        Ok(agent.with_current_tools(&cx).await?.into_owned())
                    }));
                }
                Stage::New => self.stage = Stage::checking(chat, agent, cx),
                Stage::Listing(listing) => {
                    let agent = std::task::ready!(listing.as_mut().poll(task))?;
                    self.stage = Stage::checking(chat, &agent, cx);
                }
                Stage::Checking(checking) => {
                    let planned = std::task::ready!(checking.as_mut().poll(task))?;
                    self.start(planned, chat, cx, stored_by);
                }
                // A message from the host closes the calls, and the chat then says that they were cut off.
                Stage::Running(calls)
                    if calls.is_empty() || chat.pending_calls().next().is_none() =>
                {
                    self.stage = Stage::New;
                }
                Stage::Running(calls) => {
                    let group = if calls[0].is_parallel {
                        calls
                            .iter()
                            .take(MAX_PARALLEL_CALLS)
                            .take_while(|call| call.is_parallel)
                            .count()
                    } else {
                        1
                    };
                    if is_stored
                        && calls[..group].iter().any(|call| !call.permit.is_given())
                        && may_start()
                    {
                        for call in &calls[..group] {
                            call.permit.give();
                        }
                    }
                    if !self.advance(chat, cx, stored_by, task) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }

    /// Makes the futures of the calls, which have been checked.
    fn start(&mut self, planned: Vec<PlannedCall>, chat: &Chat, cx: &Ctx, stored_by: StoredBy) {
        let caller = match stored_by {
            StoredBy::Caller => cx.caller_in_chat(chat.marks.number, self.attempts),
            StoredBy::Journal => cx.caller_in_private_chat(),
        };
        self.chat_number = caller.chat;
        let held_calls = self.attempts.keeps_calls().then(|| Arc::from(&chat.marks.kept[..]));
        let calls = planned.into_iter().map(|planned| {
            let mut cx = cx.copy();
            cx.caller = caller;
            RunningCall::new(planned, cx, stored_by, held_calls.clone())
        });
        self.stage = Stage::Running(calls.collect());
    }

    /// Polls the calls that have something to do, and says whether any finished.
    fn advance(
        &mut self,
        chat: &mut Chat,
        cx: &Ctx,
        stored_by: StoredBy,
        task: &mut Context<'_>,
    ) -> bool {
        let Stage::Running(calls) = &mut self.stage else { return false };
        let before = calls.len();
        let mut next = Next::Continue;
        let mut failure = None;
        calls.retain_mut(|call| {
            let is_active = (call.permit.is_given() || call.starts_early)
                && next == Next::Continue
                && failure.is_none();
            if !is_active {
                return true;
            }
            let Poll::Ready(finished) = call.future.as_mut().poll(task) else {
                if cx.progress_of(&call.effect_name) == Some(Progress::Begun) {
                    self.wrote |= chat.begin_call(call.index);
                    chat.marks.number = self.chat_number;
                }
                return true;
            };
            if let Some(key) = finished.idempotency_key.filter(|_| stored_by == StoredBy::Caller) {
                if self.attempts.keeps_calls() {
                    chat.marks.kept.push(key.clone());
                }
                if cx.saga_step.is_some() {
                    chat.note_undoable(call.index, key);
                }
            }
            let is_counted = finished.taken_up.is_some_and(|call| {
                chat.successful_calls()
                    .any(|it| (it.name(), it.arguments()) == (call.name(), call.arguments()))
            });
            chat.finish_call(call.index, finished.result);
            if let Some(tool) = finished.effect_of.filter(|_| !is_counted) {
                chat.count_effect(tool.spec().name());
            }
            if finished.handoff.is_some() {
                chat.handoff = finished.handoff;
            }
            next = finished.next;
            failure = finished.failure;
            false
        });
        if calls.len() == before {
            return false;
        }
        if next != Next::Continue || failure.is_some() {
            calls.clear();
            chat.close_calls();
        }
        match next {
            Next::Answer(answer) => chat.push(Message::assistant(answer)),
            Next::Fail(reason) => chat.stop_turn(reason),
            Next::Continue => {}
        }
        if stored_by == StoredBy::Caller {
            let is_needed = !calls.is_empty() || cx.has_set_aside_call_of(self.chat_number);
            chat.marks.number = if is_needed { self.chat_number } else { 0 };
            self.flush = cx.shared.journal.flush(false);
        }
        self.wrote = true;
        self.failure = failure;
        true
    }

    /// Whether the batch is waiting for results to be stored.
    pub fn is_storing(&self, cx: &Ctx) -> bool {
        !cx.shared.journal.is_stored(self.flush)
    }

    fn end(&mut self, chat: &mut Chat) -> Result<(), AgentError> {
        let stopped = chat.take_stop().map(AgentError::Stopped);
        self.wrote |= stopped.is_some();
        self.failure.take().or(stopped).map_or(Ok(()), Err)
    }
}

impl RunningCall {
    fn new(
        planned: PlannedCall,
        cx: Ctx,
        stored_by: StoredBy,
        held_calls: Option<Arc<[String]>>,
    ) -> Self {
        let permit = StartPermit::default();
        Self {
            index: planned.index,
            effect_name: planned.effect_name.clone(),
            is_parallel: planned.is_parallel,
            permit: permit.clone(),
            starts_early: planned.starts_early,
            future: Box::pin(planned.run(permit, stored_by, held_calls, cx)),
        }
    }
}
