//! Following a turn, with nothing but its store.
//!
//! The chat in the stored state is the truth. Events add only the text of the reply that is not in the chat yet. So a
//! stream can begin at any time and in any process, and what a killed process had streamed is taken back.

use std::collections::BTreeSet;

use super::client::{Client, End, Status, Update};
use super::draft::Drafts;
use super::thread::{Present, Snapshot, Thread};
use super::transcript::{Item, UserMessage, with_their_calls};
use crate::agent::OnMessage;
use crate::core::event::{Event, EventKind, TurnEnding};
use crate::core::request::Request;
use crate::host::follow::StoredEvents;
use crate::store::{RunInfo, StoreError};

/// Where a stream begins.
pub(super) enum Start {
    /// After the message of this id. A message that has just been stored comes with the number of an earlier event.
    Message(String, Option<u64>),
    /// With the results of the calls of the reply at this position.
    Results(usize),
    /// After all that is stored, but for the results of the calls that are open.
    Now,
}

pub(super) struct Follower {
    thread: Thread,
    events: StoredEvents,
    /// The step whose snapshot has been looked at.
    step: u64,
    /// The message whose end is the stream's end.
    target: Target,
    /// The ids of the messages that have been taken before that end.
    taken: BTreeSet<String>,
    drafts: Drafts,
    client: Client,
    stage: Stage,
}

struct Target {
    id: String,
    ending: Option<TurnEnding>,
    /// Whether the state and the inbox show that the message's turn has ended. The turn's events may have been pruned.
    is_known_to_have_ended: bool,
}

#[derive(PartialEq, Eq)]
enum Stage {
    Looking,
    Waiting,
    Over,
}

impl Follower {
    /// `present` must be older than any answer whose outcome the stream is to bring.
    pub fn new(thread: Thread, present: &Present, start: Start, takes_history: bool) -> Self {
        let Present { info, snapshot, .. } = present;
        let mut unended = present.unended();
        let mut client = Client::new(takes_history);
        let of_turn = snapshot.turn.as_ref().map_or(info.last_event, |turn| turn.after);
        let replies = || snapshot.items.iter().filter_map(Item::as_reply);
        let open_reply =
            replies().rfind(|reply| reply.calls.iter().any(|call| call.result.is_none()));
        let (id, has_ended, after) = match start {
            Start::Message(id, Some(after)) => (id, false, after),
            Start::Message(id, None) if unended.contains(&id) => (id, false, of_turn),
            Start::Message(id, None) => (id, true, 0),
            Start::Results(_) | Start::Now => {
                let first = match start {
                    Start::Results(position) => position,
                    _ => open_reply.map_or(snapshot.end(), |reply| reply.position),
                };
                client.first_reply = Some(first);
                client.replies.extend(matches!(start, Start::Results(_)).then_some(first));
                // What follows calls that are open was said while they waited.
                if open_reply.is_some_and(|reply| reply.position == first) {
                    client
                        .replies
                        .extend(replies().map(|it| it.position).filter(|it| *it >= first));
                }
                let last = unended.pop();
                (last.clone().unwrap_or_default(), last.is_none(), of_turn)
            }
        };
        Self {
            events: thread.run().events(after),
            drafts: Drafts::new(thread.service.shows_reasoning),
            thread,
            step: 0,
            target: Target { id, ending: None, is_known_to_have_ended: has_ended },
            taken: BTreeSet::new(),
            client,
            stage: Stage::Looking,
        }
    }

    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// The id of the message whose end is the stream's end.
    pub fn message(&self) -> &str {
        &self.target.id
    }

    /// Gives `None` after the end, or after an error.
    pub async fn next(&mut self) -> Result<Option<Update>, StoreError> {
        while self.client.updates.is_empty() && self.stage != Stage::Over {
            if self.stage == Stage::Waiting {
                self.events.wait_among(self.thread.service.server.usage.open_responses()).await;
            }
            self.stage = Stage::Over;
            // Most streams wait, and need not hold the memory of a look meanwhile.
            self.stage = Box::pin(self.look()).await?;
        }
        Ok(self.client.updates.pop_front())
    }

    async fn look(&mut self) -> Result<Stage, StoreError> {
        let run = self.thread.run().clone();
        let mut info = run.info().await?;
        let step = info.step;
        let mut requests = None;
        if step != self.step || info.is_over() {
            // In this order, the snapshot has the call of each request.
            requests = Some(run.requests().await?);
            info = run.info().await?;
        }
        while let Some(event) = self.events.recv_up_to(info.last_event).await? {
            if let EventKind::Missed { .. } = event.kind() {
                let present = self.thread.present().await?;
                self.target.is_known_to_have_ended |= present.is_some_and(|it| {
                    it.info.step <= info.step && !it.unended().contains(&self.target.id)
                });
            }
            self.note_event(&event);
        }
        self.step = step;
        if let Some(requests) = requests
            && let Some(end) = self.look_at_step(&info, requests).await?
        {
            self.client.updates.push_back(Update::End(end));
            return Ok(Stage::Over);
        }
        self.client.send_draft(&mut self.drafts);
        if self.client.needs_history() {
            self.step = 0;
        }
        Ok(if info.step == self.step { Stage::Waiting } else { Stage::Looking })
    }

    fn note_event(&mut self, event: &Event) {
        match event.kind() {
            _ if self.target.ending.is_some() => {}
            // The events of its own turn have been pruned, and this one is of a later turn.
            EventKind::MessageTaken { message, .. }
                if self.target.is_known_to_have_ended
                    && *message != self.target.id
                    && !self.taken.contains(&self.target.id) => {}
            EventKind::MessageTaken { message, .. } => _ = self.taken.insert(message.clone()),
            EventKind::TurnEnded { message, ending } if *message == self.target.id => {
                self.target.ending = Some(ending.clone());
            }
            _ if self.has_begun() => self.drafts.note_event(event),
            _ => {}
        }
    }

    /// Sends what a new step has brought. Gives the stream's end, if that has come.
    async fn look_at_step(
        &mut self,
        info: &RunInfo,
        requests: Vec<Request>,
    ) -> Result<Option<End>, StoreError> {
        let mut snapshot = self.thread.snapshot(info.step).await?;
        let ending = self.ending(info);
        let lacks_start = match self.client.first_reply {
            Some(first) => first < snapshot.start(),
            None => ending.is_some() && snapshot.find(&self.target.id).is_none(),
        };
        if lacks_start {
            snapshot.add_archive(&self.thread).await?;
        }
        let position = snapshot.find(&self.target.id).map(|said| said.position);
        if let Some(position) = position {
            self.client.begin_after(position);
        }
        if self.client.needs_history() {
            let Some(inbox) = self.thread.inbox_at(info.step).await? else {
                return self.look_again();
            };
            let waiting = snapshot.waiting(inbox);
            self.send_history(&mut snapshot, waiting).await?;
        }

        // The requests of a later turn are for that turn's stream.
        let asker = snapshot.turn.as_ref().and_then(|turn| snapshot.find(&turn.message));
        let is_earlier = position.zip(asker).is_some_and(|(own, asker)| own < asker.position);
        let requests = requests.into_iter().filter(|_| !(is_earlier && ending.is_some()));
        let (own, others) = requests.partition::<Vec<_>, _>(|it| self.thread.is_for_caller(it));
        self.client.send_state(&snapshot.state);
        self.client.send_status(match &snapshot.turn {
            Some(_) if !self.has_begun() => Status::Queued,
            Some(_) if !others.is_empty() => Status::WaitingForOperator,
            _ => Status::Working,
        });
        let end_of_turn = self.end_of_turn(&snapshot, position.filter(|_| ending.is_some()));
        self.client.send_replies(&snapshot.items, end_of_turn, &mut self.drafts);
        let is_held_up = !own.is_empty() && self.waits_for_answers(&snapshot);
        if !(ending.is_some() || is_held_up) || self.client.needs_history() {
            return Ok(None);
        }
        let Some(inbox) = self.thread.inbox_at(info.step).await? else { return self.look_again() };
        if ending.is_none() && inbox.has_stop {
            return Ok(None);
        }
        let first_reply =
            self.client.finish(&snapshot.items, matches!(ending, Some(TurnEnding::Refused(_))));
        if self.client.needs_history() {
            let waiting = snapshot.waiting(inbox);
            self.send_history(&mut snapshot, waiting).await?;
        }
        Ok(Some(End { ending, asks: with_their_calls(own, &snapshot.items), first_reply }))
    }

    /// Whether the replies that are being written now are for this stream.
    fn has_begun(&self) -> bool {
        self.client.first_reply.is_some() || self.taken.contains(&self.target.id)
    }

    fn ending(&self, info: &RunInfo) -> Option<TurnEnding> {
        let server = &self.thread.service.server;
        Some(match (&self.target.ending, &info.set_aside) {
            (Some(TurnEnding::Failed(why)), _) => {
                TurnEnding::Failed(server.failure("the turn has failed", why))
            }
            (Some(TurnEnding::Refused(why)), _) => TurnEnding::Refused(server.why_refused(why)),
            (Some(ending), _) => ending.clone(),
            (None, _) if self.target.is_known_to_have_ended && !info.is_over() => {
                TurnEnding::Answered(String::new())
            }
            (None, Some(why)) => {
                TurnEnding::Failed(server.failure("the conversation waits for an operator", why))
            }
            (None, None) if info.is_over() => {
                TurnEnding::Failed("the conversation has ended".to_owned())
            }
            (None, None) => return None,
        })
    }

    /// Where the turns begin that follow the ended message at `position`.
    fn end_of_turn(&self, snapshot: &Snapshot, position: Option<usize>) -> usize {
        let mut said = snapshot.items.iter().filter_map(Item::as_user_message);
        let next = position
            .and_then(|own| said.find(|it| it.position > own && !self.taken.contains(it.id())));
        next.map_or(usize::MAX, |next| next.position)
    }

    /// Whether nothing but a stop will move the stream's message on until the open requests are answered.
    fn waits_for_answers(&self, snapshot: &Snapshot) -> bool {
        let is_in_chat = snapshot.find(&self.target.id).is_some();
        snapshot.turn.as_ref().is_some_and(|turn| is_in_chat || turn.on_message == OnMessage::Queue)
    }

    /// Gives up a look at a step that is no longer the last.
    fn look_again(&mut self) -> Result<Option<End>, StoreError> {
        self.step = 0;
        Ok(None)
    }

    async fn send_history(
        &mut self,
        snapshot: &mut Snapshot,
        waiting: Vec<UserMessage>,
    ) -> Result<(), StoreError> {
        snapshot.add_archive(&self.thread).await?;
        self.client.send_history(&snapshot.items, waiting, &self.target.id);
        Ok(())
    }
}
