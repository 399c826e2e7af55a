//! A model's calls, recorded in a file and played back from it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::core::lock;
use crate::model::{
    Delta, DeltaSink, Message, Model, ModelError, ModelErrorKind, ModelRequest, Provider, Reply,
    Usage,
};
use crate::text::{decode, shorten};

/// The most that a recording may hold.
const MAX_BYTES: u64 = 256 << 20;

/// A model that records another's calls in a JSON file, or plays that file back with no server.
///
/// The file holds each request and its reply, and nothing of the server: no address, header or key. In
/// playback, a request that is not in the file fails, with how it differs from the nearest one.
///
/// ```no_run
/// use jianmu::model::Model;
/// use jianmu::testing::Recording;
///
/// let path = "tests/refund.json";
/// let model = match std::env::var_os("RECORD") {
///     Some(_) => Recording::record(path, Model::from_env()?),
///     None => Recording::replay(path)?,
/// };
/// let agent = jianmu::agent::Agent::new(model);
/// # Ok::<(), jianmu::model::ModelError>(())
/// ```
#[derive(Debug)]
pub struct Recording {
    path: PathBuf,
    /// `None` in playback.
    model: Option<Model>,
    calls: Mutex<Vec<RecordedCall>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct RecordedCall {
    request: Value,
    #[serde(flatten)]
    outcome: CallOutcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    #[serde(skip)]
    is_played: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum CallOutcome {
    Reply(Value),
    /// Only the kind is kept, since the message has the server's address.
    Error(ModelErrorKind),
}

impl Recording {
    /// Passes each call on to `model`. Once a call ends, the file at `path` is replaced by all so far.
    pub fn record(path: impl Into<PathBuf>, model: impl Into<Model>) -> Self {
        Self { path: path.into(), model: Some(model.into()), calls: Mutex::default() }
    }

    /// Answers from the file at `path`. Equal requests get their replies in order, and then the last again.
    ///
    /// # Errors
    ///
    /// [`Config`](ModelErrorKind::Config) if the file cannot be read, or is not a recording.
    pub fn replay(path: impl Into<PathBuf>) -> Result<Self, ModelError> {
        let path = path.into();
        let calls = read(&path).map_err(|why| fault(&path, &format!("cannot be read: {why}")))?;
        Ok(Self { path, model: None, calls: Mutex::new(calls) })
    }

    fn add(&self, request: Value, result: &Result<Reply, ModelError>) -> Result<(), ModelError> {
        let (outcome, usage) = match result {
            Ok(reply) => (CallOutcome::Reply(reply.message().to_visible_json()), reply.usage()),
            Err(error) => (CallOutcome::Error(error.kind()), error.usage()),
        };
        let calls = &mut *lock(&self.calls);
        calls.push(RecordedCall { request, outcome, usage, is_played: false });
        write(&self.path, calls)
            .map_err(|why| fault(&self.path, &format!("cannot be written: {why}")))
    }

    fn play(&self, request: &Value) -> Result<Reply, ModelError> {
        let calls = &mut *lock(&self.calls);
        let unplayed = calls.iter().position(|call| call.request == *request && !call.is_played);
        let Some(index) =
            unplayed.or_else(|| calls.iter().rposition(|call| call.request == *request))
        else {
            return Err(fault(&self.path, &mismatch(calls, request)));
        };
        let RecordedCall { outcome, usage, is_played, .. } = &mut calls[index];
        *is_played = true;
        let result = match outcome {
            CallOutcome::Reply(message) => {
                Message::deserialize(&*message).map(Reply::new).map_err(|why| {
                    fault(&self.path, &format!("has a reply that cannot be read: {why}"))
                })
            }
            CallOutcome::Error(kind) => Err(ModelError::new(*kind, "the recorded call failed")),
        };
        crate::model::attempts::with_usage(result, *usage)
    }
}

#[async_trait]
impl Provider for Recording {
    fn name(&self) -> &str {
        self.model.as_ref().map_or("recording", Model::name)
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let written = describe(request);
        let Some(model) = &self.model else {
            let reply = self.play(&written)?;
            deltas(Delta::Text(reply.message().text()));
            return Ok(reply);
        };
        let result = model.complete(request, deltas).await;
        self.add(written, &result)?;
        result
    }
}

/// All of a request that a model sees.
fn describe(request: ModelRequest<'_>) -> Value {
    json!({
        "instructions": request.instructions(),
        "tools": request.tools(),
        "tool_choice": request.tool_choice(),
        "settings": request.settings(),
        "output_schema": request.output_schema(),
        "messages": Value::from_iter(request.messages().iter().map(Message::to_visible_json)),
    })
}

fn read(path: &Path) -> Result<Vec<RecordedCall>, crate::BoxError> {
    if std::fs::metadata(path)?.len() > MAX_BYTES {
        return Err(format!("it is larger than {MAX_BYTES} bytes").into());
    }
    Ok(serde_json::from_str(&decode(&std::fs::read(path)?)?)?)
}

fn write(path: &Path, calls: &[RecordedCall]) -> Result<(), crate::BoxError> {
    Ok(std::fs::write(path, serde_json::to_string_pretty(calls)? + "\n")?)
}

fn fault(path: &Path, what: &str) -> ModelError {
    ModelError::new(ModelErrorKind::Config, format!("the recording `{}` {what}", path.display()))
}

/// How `request` differs from the recorded one that is most like it.
fn mismatch(calls: &[RecordedCall], request: &Value) -> String {
    let differences = calls.iter().enumerate().map(|(index, call)| {
        let mut found = Vec::new();
        add_differences(&call.request, request, "request", &mut found);
        (found.len(), call.is_played, index, found)
    });
    match differences.min() {
        Some((_, _, index, found)) => {
            let shown = found[..found.len().min(3)].join("; ");
            format!(
                "has no such request. Beside its call {}: {shown}. Record it again if that is meant",
                index + 1
            )
        }
        None => "has no calls".to_owned(),
    }
}

fn add_differences(recorded: &Value, now: &Value, path: &str, found: &mut Vec<String>) {
    match (recorded, now) {
        _ if recorded == now => {}
        (Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                add_differences(&recorded[name], &now[name], &format!("{path}.{name}"), found);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            for index in 0..old.len().max(new.len()) {
                add_differences(&recorded[index], &now[index], &format!("{path}[{index}]"), found);
            }
        }
        _ => {
            // Long texts are shown from shortly before they part.
            let (old, new) = (recorded.to_string(), now.to_string());
            let shared = old.chars().zip(new.chars()).take_while(|(old, new)| old == new).count();
            let skipped = shared.saturating_sub(40);
            let lead = if skipped > 0 { "…" } else { "" };
            let [old, new] = [old, new].map(|text| {
                shorten(&String::from_iter(text.chars().skip(skipped)), 120).into_owned()
            });
            found.push(format!("`{path}` was {lead}{old}, and is now {lead}{new}"));
        }
    }
}
