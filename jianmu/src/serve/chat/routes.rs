//! What the routes of both protocols share.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Service;
use super::client::Update;
use super::follow::{Follower, Start};
use super::input;
use super::thread::{EventSummary, PastRequest, Present, Thread};
use super::transcript::{Item, UserMessage};
use crate::core::event::TurnEnding;
use crate::core::request::{Answer, Request};
use crate::model::Message;
use crate::serve::guard::Caller;
use crate::serve::refusal::Refusal;

/// Puts updates in the words of one protocol. Each string is the data of one server-sent event.
pub(super) trait Protocol: Send + 'static {
    /// Whether it can replace a client's history.
    const TAKES_HISTORY: bool;

    fn messages(items: &[Item], open: &[Request]) -> Vec<Value>;

    fn update(&mut self, update: Update, out: &mut Vec<String>);

    /// Ends the stream early.
    fn error(&mut self, why: &str, out: &mut Vec<String>);
}

/// A stream that is about to begin.
pub(super) struct OpenedStream {
    pub follower: Follower,
    pub answers: Vec<(Request, Answer)>,
}

/// Acts on a client's `message` and `responses`. With no message, the stream begins at `start`. Gives `None` if there is
/// no such conversation, and nothing was asked of it.
pub(super) async fn begin<P: Protocol>(
    thread: Thread,
    message: Option<Message>,
    responses: Vec<input::Response>,
    start: Start,
) -> Result<Option<OpenedStream>, Refusal> {
    let before = if message.is_none() { thread.present().await? } else { None };
    let last_response = responses.last().cloned();
    let answers = thread.answer(responses).await?;
    let (present, start) = match message {
        Some(message) => {
            let id = message.id().unwrap_or_default().to_owned();
            let after = thread.say(message).await?;
            (thread.present().await?, Start::Message(id, after))
        }
        None => {
            if let Some(response) = last_response.filter(|_| answers.is_empty()) {
                thread.check_is_repeat(response).await?;
            }
            (before, start)
        }
    };
    let follow = |present| Follower::new(thread, &present, start, P::TAKES_HISTORY);
    Ok(present.map(follow).map(|follower| OpenedStream { follower, answers }))
}

/// The response that streams `first`, and then what `follower` gives.
pub(super) fn respond<P: Protocol>(
    first: Vec<String>,
    follower: Option<Follower>,
    protocol: P,
) -> Response {
    let rest = stream::unfold(follower.map(|it| (it, protocol)), async |state| {
        let ((mut follower, mut protocol), mut out) = (state?, Vec::new());
        match follower.next().await.transpose()? {
            Ok(update) => protocol.update(update, &mut out),
            Err(error) => {
                protocol.error(
                    &Refusal::from(error).explain(&follower.thread().service.server).1,
                    &mut out,
                );
                return Some((out, None));
            }
        }
        Some((out, Some((follower, protocol))))
    });
    let data = stream::iter([first]).chain(rest).flat_map(stream::iter);
    let events = data.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

impl Service {
    /// The response that `work` gives, or its refusal.
    pub(super) async fn answer(
        &self,
        work: impl Future<Output = Result<Response, Refusal>>,
    ) -> Response {
        work.await.unwrap_or_else(|refusal| refusal.into_response(&self.server))
    }
}

/// The routes that are about one conversation.
pub(super) fn of_thread<P: Protocol>() -> Router<Arc<Service>> {
    Router::new().route("/{id}", get(read::<P>)).route("/{id}/stop", post(stop))
}

async fn read<P: Protocol>(
    State(service): State<Arc<Service>>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    let work = async {
        let thread = Thread::new(service.clone(), caller, &id)?;
        let Some(mut present) = thread.present().await? else {
            let empty = json!({ "messages": [], "queued": [], "requests": [], "state": null, "isBusy": false, "failure": null });
            return Ok(Json(empty).into_response());
        };
        present.snapshot.add_archive(&thread).await?;
        let (open, unended) = (thread.run().requests().await?, present.unended());
        let EventSummary { mut asked, last_ending } =
            thread.summarise_events(present.info.last_event).await?;
        let failure = match (last_ending, &present.info.set_aside) {
            (_, Some(why)) => {
                Some(service.server.told("the conversation waits for an operator", why))
            }
            (Some(TurnEnding::Failed(why)), _) => {
                Some(service.server.told("the turn has failed", &why))
            }
            (Some(TurnEnding::Refused(why)), _) => Some(service.server.why_refused(&why)),
            _ => None,
        };
        // A request's event is stored a moment after the request, and may have been pruned.
        for request in &open {
            if asked.iter().all(|asked| asked.request.id() != request.id()) {
                let message = unended.first().cloned().unwrap_or_default();
                asked.push(PastRequest { request: request.clone(), message, answer: None });
            }
        }
        let requests = Vec::from_iter(asked.iter().map(|asked| describe(asked, &open, &thread)));
        let Present { snapshot, waiting, .. } = present;
        let is_queued = |id: &&str| {
            snapshot.turn.as_ref().is_some_and(|it| it.steers.iter().all(|(_, other)| other != id))
        };
        let queued = json!(Vec::from_iter(waiting.iter().map(UserMessage::id).filter(is_queued)));
        let items = Vec::from_iter(
            snapshot.items.into_iter().chain(waiting.into_iter().map(Item::UserMessage)),
        );
        let own = Vec::from_iter(open.into_iter().filter(|request| thread.is_for_caller(request)));
        let body = json!({
            "messages": P::messages(&items, &own),
            "queued": queued,
            "requests": requests,
            "state": snapshot.state,
            "isBusy": !unended.is_empty(),
            "failure": failure,
        });
        Ok(Json(body).into_response())
    };
    service.answer(work).await
}

/// Of a request for an operator, the caller learns only how it stands.
fn describe(
    PastRequest { request, message, answer }: &PastRequest,
    open: &[Request],
    thread: &Thread,
) -> Value {
    let status = match answer {
        None if open.iter().any(|it| it.id() == request.id()) => "open",
        None => "closed",
        Some(Answer::Approve) => "approved",
        Some(Answer::Edit(_)) => "edited",
        Some(Answer::Deny(_)) => "denied",
        Some(Answer::Value(_)) => "answered",
    };
    let mut described = json!({ "message": message, "kind": request.kind(), "status": status });
    if thread.is_for_caller(request) {
        described["id"] = request.id().into();
        described["name"] = request.name().into();
        described["details"] = request.details().clone();
    }
    described
}

#[derive(Deserialize)]
struct Stopping {
    message: Option<String>,
}

async fn stop(
    State(service): State<Arc<Service>>,
    Extension(Caller(caller)): Extension<Caller>,
    Path(id): Path<String>,
    Query(Stopping { message }): Query<Stopping>,
) -> Response {
    let work = async {
        let is_stopped = Thread::new(service.clone(), caller, &id)?.stop(message).await?;
        Ok((StatusCode::OK, Json(json!({ "stopped": is_stopped }))).into_response())
    };
    service.answer(work).await
}
