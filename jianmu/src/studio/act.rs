//! What a person can do to a run.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};

use super::routes::Refusal;
use super::sources::Sources;
use super::subject::{Subject, SubjectQuery};
use crate::core::request::{Answer, typed_value};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    Pause,
    Resume,
    Step,
    Cancel,
    Retry,
}

/// What the page asks for. JSON values come as the text that was typed, since a browser would round large
/// numbers in them.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Order(Order),
    Approve { request: String },
    Deny { request: String, text: String },
    Edit { request: String, text: String },
    Value { request: String, text: String },
    Signal { name: String, text: String },
    Fork { step: u64, id: String },
}

pub(super) async fn act(
    State(sources): State<Arc<Sources>>,
    Query(name): Query<SubjectQuery>,
    Json(action): Json<Action>,
) -> Result<Json<()>, Refusal> {
    let subject = Subject::find(&sources, name).await?;
    let not_json = |error| Refusal(format!("that is not JSON: {error}"));
    match action {
        Action::Order(order) => subject.order(order).await,
        Action::Approve { request } => subject.resolve(&request, Answer::Approve).await,
        Action::Deny { request, text } => subject.resolve(&request, Answer::Deny(text)).await,
        Action::Edit { request, text } => {
            subject
                .resolve(&request, Answer::Edit(serde_json::from_str(&text).map_err(not_json)?))
                .await
        }
        Action::Value { request, text } => {
            subject.resolve(&request, Answer::Value(typed_value(&text).map_err(not_json)?)).await
        }
        Action::Signal { name, text } => {
            subject.send(&name, &typed_value(&text).map_err(not_json)?).await
        }
        Action::Fork { .. } if subject.is_agent() => {
            Err(Refusal::because("an agent of a swarm cannot be forked"))
        }
        Action::Fork { step, id } => {
            let (store, run) = subject.home.ok_or_else(|| Refusal::because("it is in no store"))?;
            store.fork(&run, step, &id).await?;
            let forked = sources.lists().on_fork.clone();
            if let Some(forked) = forked {
                forked(id);
            }
            Ok(())
        }
    }
    .map(Json)
}
