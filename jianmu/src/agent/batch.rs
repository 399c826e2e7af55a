//! The calls of one reply: all are checked, approvals are asked for at once, and they run in turn.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::chat::Chat;
use super::config::Agent;
use super::error::AgentError;
use super::tool_call::{self, Finished, GoAhead, Planned};
use crate::journal::ctx::Ctx;
use crate::journal::effect::Progress;
use crate::model::Message;
use crate::tool::Next;
use crate::tool::invoke::Keeper;

/// However many calls a model makes, no more than this run together.
const MAX_TOGETHER: usize = 32;

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

struct Call {
    /// Its position in the reply.
    index: usize,
    effect_name: String,
    shares_turn: bool,
    turn: GoAhead,
    /// Whether it has something to do before its turn.
    starts_early: bool,
    future: Boxed<Finished>,
}

#[derive(Default)]
enum Stage {
    #[default]
    New,
    /// The agent's sources are being asked for their tools.
    Listing(Boxed<Result<Agent, AgentError>>),
    Checking(Boxed<Result<Vec<Planned>, AgentError>>),
    Running(Vec<Call>),
}

impl Stage {
    fn checking(chat: &Chat, agent: &Agent, cx: &Ctx) -> Self {
        let calls = chat
            .unfinished()
            .map(|(index, call)| (index, chat.effect_name(index), call.clone()))
            .collect();
        let agent = agent.for_turn(chat).into_owned();
        let earlier = agent.0.max_turn_calls.map_or(0, |_| tool_call::made(chat, &agent));
        Self::Checking(Box::pin(tool_call::plan(calls, earlier, agent, cx.copy())))
    }
}

#[derive(Default)]
pub(super) struct Batch {
    stage: Stage,
    /// The commit that must land before anything more starts, or a crash would make a result unknown.
    flush: u64,
    /// Whether the chat has been written since this was last taken.
    pub wrote: bool,
    /// Why the turn fails, once the results so far are stored.
    failure: Option<AgentError>,
}

impl Batch {
    /// Advances the chat's pending calls. Work starts only when `may_start` says so.
    pub fn poll(
        &mut self,
        chat: &mut Chat,
        (agent, cx, keeper): (&Agent, &Ctx, Keeper),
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
                    self.stage = Stage::Running(
                        planned.into_iter().map(|planned| Call::new(planned, cx, keeper)).collect(),
                    );
                }
                // A message from the host closes the calls, and the chat then says that they were cut off.
                Stage::Running(calls)
                    if calls.is_empty() || chat.pending_calls().next().is_none() =>
                {
                    self.stage = Stage::New;
                }
                Stage::Running(calls) => {
                    let group = if calls[0].shares_turn {
                        calls.iter().take(MAX_TOGETHER).take_while(|call| call.shares_turn).count()
                    } else {
                        1
                    };
                    if is_stored
                        && calls[..group].iter().any(|call| !call.turn.has_come())
                        && may_start()
                    {
                        calls[..group].iter().for_each(|call| call.turn.give());
                    }
                    if !self.advance(chat, cx, keeper, task) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }

    /// Polls the calls that have something to do, and says whether any finished.
    fn advance(
        &mut self,
        chat: &mut Chat,
        cx: &Ctx,
        keeper: Keeper,
        task: &mut Context<'_>,
    ) -> bool {
        let Stage::Running(calls) = &mut self.stage else { return false };
        let (before, mut next, mut failure) = (calls.len(), Next::Continue, None);
        calls.retain_mut(|call| {
            let is_active = (call.turn.has_come() || call.starts_early)
                && next == Next::Continue
                && failure.is_none();
            let Some(Poll::Ready(finished)) = is_active.then(|| call.future.as_mut().poll(task))
            else {
                self.wrote |= is_active
                    && cx.progress_of(&call.effect_name) == Some(Progress::Begun)
                    && chat.begin_call(call.index);
                return true;
            };
            chat.finish_call(call.index, finished.result);
            if let Some(tool) = finished.effect_of {
                chat.count_effect(tool.spec().name());
            }
            if finished.handoff.is_some() {
                chat.handoff = finished.handoff;
            }
            (next, failure) = (finished.next, finished.failure);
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
        if keeper == Keeper::Caller {
            self.flush = cx.shared.journal.flush(false);
        }
        (self.wrote, self.failure) = (true, failure);
        true
    }

    /// Whether it waits for the store, and so not only for the host.
    pub fn is_storing(&self, cx: &Ctx) -> bool {
        !cx.shared.journal.is_stored(self.flush)
    }

    fn end(&mut self, chat: &mut Chat) -> Result<(), AgentError> {
        let stopped = chat.take_stop().map(AgentError::Stopped);
        self.wrote |= stopped.is_some();
        self.failure.take().or(stopped).map_or(Ok(()), Err)
    }
}

impl Call {
    fn new(planned: Planned, cx: &Ctx, keeper: Keeper) -> Self {
        let turn = GoAhead::default();
        Self {
            index: planned.index,
            effect_name: planned.effect_name.clone(),
            shares_turn: planned.shares_turn,
            turn: turn.clone(),
            starts_early: planned.starts_early,
            future: Box::pin(planned.run(turn, keeper, cx.copy())),
        }
    }
}
