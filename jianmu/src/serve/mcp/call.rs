//! The run of one call, as its store has it. A task is the same thing, so any process can say how it stands.

use serde_json::{Map, Value, json};

use super::elicitation;
use super::handler::Handler;
use super::offer::TOOL_ERROR;
use crate::core::digest::digest_canonical;
use crate::core::encoding::document::STATE;
use crate::core::request::Request;
use crate::core::unique;
use crate::host::handle::RunHandle;
use crate::host::worker::EncodedState;
use crate::run::archive::{document, stored_end};
use crate::run::outcome::Outcome;
use crate::serve::limits::MAX_NAME_BYTES;
use crate::serve::run_id;
use crate::store::{RunInfo, StoreError};

/// How often a client is told to ask about a task, in milliseconds.
const POLL_INTERVAL: u64 = 500;

pub(super) struct CallRun<'a> {
    handler: &'a Handler,
    /// The client's id for the call: the tree's name, a dot, a random number, and the [`input_digest`].
    /// A finished run does not say which tree it is of.
    pub task: String,
    pub run: RunHandle,
}

pub(super) enum CallStatus {
    Working,
    WaitingForOperator,
    /// The caller may answer these.
    Asking(Vec<Request>),
    /// With the tool's result, which may be an error.
    Ended(Value),
    Cancelled,
}

pub(super) fn error_result(text: impl Into<String>) -> Value {
    json!({ "content": [{ "type": "text", "text": text.into() }], "isError": true })
}

/// Ties a call's retries to its tool and its arguments.
pub(super) fn input_digest(tool: &str, arguments: &Map<String, Value>) -> String {
    format!("{:016x}", digest_canonical(0, &json!([tool, arguments])))
}

impl<'a> CallRun<'a> {
    fn new(handler: &'a Handler, task: String) -> Self {
        let run =
            handler.server.worker.handle(run_id(&handler.tools.own_tree(), &handler.caller, &task));
        Self { handler, task, run }
    }

    pub async fn start(
        handler: &'a Handler,
        tree: &str,
        state: &EncodedState,
        input: &str,
    ) -> Result<Self, StoreError> {
        let call = Self::new(handler, format!("{tree}.{:016x}{:016x}{input}", unique(), unique()));
        handler.server.worker.submit_encoded(tree, call.run.id(), Some(state)).await?;
        Ok(call)
    }

    /// Gives `None` if this caller has no such task.
    pub async fn find(handler: &'a Handler, task: String) -> Result<Option<Self>, StoreError> {
        if task.len() > 2 * MAX_NAME_BYTES {
            return Ok(None);
        }
        let call = Self::new(handler, task);
        Ok(call.run.store().run(call.run.id()).await?.map(|_| call))
    }

    pub async fn status(&self, info: &RunInfo) -> Result<CallStatus, StoreError> {
        let (store, id) = (self.run.store(), self.run.id());
        if info.status.has_finished() {
            return Ok(match stored_end(store, id).await?.0 {
                Some(Outcome::Succeeded) => {
                    let (tree, _) = self.task.rsplit_once('.').unwrap_or_default();
                    let result = self.handler.tools.result(
                        tree,
                        document(store, id, None).await?.get(STATE).unwrap_or_default(),
                    );
                    CallStatus::Ended(result.map_err(|error| {
                        StoreError::Value(format!("the result of `{id}`: {error}"))
                    })?)
                }
                Some(Outcome::Failed(failure)) => {
                    let text = match failure.message().strip_prefix(TOOL_ERROR) {
                        Some(tool_error) => tool_error.to_owned(),
                        None => {
                            self.handler.server.failure("the call has failed", &failure.message())
                        }
                    };
                    CallStatus::Ended(error_result(text))
                }
                _ => CallStatus::Cancelled,
            });
        }
        let (own, others) = self.requests().await?;
        Ok(match (own.is_empty(), others.is_empty() && info.set_aside.is_none()) {
            (false, _) => CallStatus::Asking(own),
            (true, false) => CallStatus::WaitingForOperator,
            (true, true) => CallStatus::Working,
        })
    }

    /// The open requests that the caller may answer, and the others.
    async fn requests(&self) -> Result<(Vec<Request>, Vec<Request>), StoreError> {
        let Handler { server, caller, .. } = self.handler;
        Ok(self
            .run
            .requests()
            .await?
            .into_iter()
            .partition(|request| server.is_for_caller(caller, request)))
    }

    /// Gives the run those of the client's `responses` whose requests are open and the caller's.
    pub async fn answer(
        &self,
        responses: impl Fn(&str) -> Option<Value>,
    ) -> Result<(), StoreError> {
        for request in self.requests().await?.0 {
            let Some(response) = responses(request.id()) else { continue };
            match self.run.resolve(request.id(), elicitation::answer(&request, response)?).await {
                // An operator has been quicker.
                Ok(()) | Err(StoreError::Answer(_) | StoreError::Stuck { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The task, as `tasks/get` gives it.
    pub async fn describe(&self, status: CallStatus) -> Result<Value, StoreError> {
        let history = self.run.store().history(self.run.id()).await?;
        let [created, updated] = [history.first(), history.last()].map(|step| {
            humantime::format_rfc3339_millis(step.map_or(std::time::UNIX_EPOCH, |step| step.time))
                .to_string()
        });
        let mut task = json!({
            "taskId": self.task, "createdAt": created, "lastUpdatedAt": updated, "ttlMs": null, "pollIntervalMs": POLL_INTERVAL,
        });
        let (word, field) = match status {
            CallStatus::Working => ("working", None),
            CallStatus::WaitingForOperator => {
                ("working", Some(("statusMessage", "It waits for an operator.".into())))
            }
            CallStatus::Asking(requests) => {
                ("input_required", Some(("inputRequests", elicitation::input_requests(&requests))))
            }
            CallStatus::Ended(result) => ("completed", Some(("result", result))),
            CallStatus::Cancelled => ("cancelled", None),
        };
        task["status"] = word.into();
        if let Some((name, value)) = field {
            task[name] = value;
        }
        Ok(task)
    }
}
