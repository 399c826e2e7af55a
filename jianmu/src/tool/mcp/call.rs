//! A call of a tool, a resource or a prompt, through the questions that the server asks on the way.
//!
//! A question is a request of the run, and a run that is resumed at one runs its tool again from the top.
//! So that this does not send the call again, each thing that the server asks is kept in the journal, and
//! replayed from there.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{CallToolRequest, ClientRequest, GetPromptRequest, ReadResourceRequest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::connection::{Authorizations, Connection};
use super::inbox::Question;
use super::nesting::{MAX_DEPTH, depth};
use super::question::{self, Host};
use super::request::{Event, Pending, RequestError};
use super::session::Session;
use super::{McpError, McpErrorKind};
use crate::core::encoding::json::Json;
use crate::core::safety::Safety;
use crate::journal::effect::{Found, Intent};

/// How often a server may ask for more in one call.
const MAX_ROUNDS: usize = 32;
/// The pause before a call is continued for a server that asked for nothing but time.
const POLL_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) enum Method {
    CallTool,
    ReadResource,
    GetPrompt,
}

pub(super) struct Call<'a> {
    connection: &'a Arc<Connection>,
    method: Method,
    params: Value,
    /// Who answers questions. Outside a run nobody does.
    host: Option<Host<'a>>,
    pending: Option<Pending>,
    authorizations: Authorizations,
    /// The questions of a call that was under way when an earlier process ended, with their answers.
    interrupted: Vec<(Value, Value)>,
    /// The same, once the call is sent anew. The server will probably ask them again.
    answered_before: Vec<(Value, Value)>,
}

/// What a server asked for, as the journal keeps it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Asked {
    /// From revision 2026-07-28: the request has ended, and another is to bring the answers.
    InputRequired { requests: Map<String, Value>, state: Option<String> },
    /// Before that revision: the request stays open until the question is answered.
    MidCall { params: Value },
}

enum CallProgress {
    Done(Value),
    /// With the question that the server waits on, unless this is a replay or nothing waits.
    Asked(Asked, Option<Question>),
}

impl<'a> Call<'a> {
    pub fn new(
        connection: &'a Arc<Connection>,
        method: Method,
        params: Value,
        host: Option<Host<'a>>,
    ) -> Self {
        Self {
            connection,
            method,
            params,
            host,
            pending: None,
            authorizations: Authorizations::default(),
            interrupted: Vec::new(),
            answered_before: Vec::new(),
        }
    }

    /// The server's final result.
    pub async fn result(mut self) -> Result<Value, McpError> {
        for round in 0..MAX_ROUNDS {
            match self.step(round).await? {
                CallProgress::Done(result) => return Ok(result),
                CallProgress::Asked(Asked::InputRequired { requests, state }, _) => {
                    self.interrupted.clear();
                    self.continue_with(&requests, state).await?;
                }
                CallProgress::Asked(Asked::MidCall { params }, None) => {
                    let answer = self.ask(&params).await?;
                    self.interrupted.push((params, answer));
                }
                CallProgress::Asked(Asked::MidCall { .. }, Some(question)) => {
                    if let Some(result) = self.answer_mid_call(question).await? {
                        return Ok(result);
                    }
                }
            }
        }
        Err(self.error(&format!("asked for more input over {MAX_ROUNDS} times")))
    }

    /// What the server does next: from the journal if it is there, and else from the server.
    async fn step(&mut self, round: usize) -> Result<CallProgress, McpError> {
        let Some(host) = self.host else { return self.server_step().await };
        const NAME: &str = "server asks";
        let intent = Intent::plain(NAME, Safety::Harmless);
        let unreadable = || self.error("has a record that cannot be read");
        let cleared = match host.cx.effect_of_attempt(NAME, None).look_up(intent).await {
            Found::Cleared(cleared) => cleared,
            Found::Succeeded(recorded) => {
                return Ok(CallProgress::Asked(
                    recorded.result.decode().map_err(|_| unreadable())?,
                    None,
                ));
            }
            _ => return Err(unreadable()),
        };
        if let Some((_, last_answer)) = self.interrupted.last() {
            if last_answer["action"] != "accept" {
                return Err(self.error("was given up, because its question was declined"));
            }
            if let Some(settled) = host.settle_interrupted(round).await {
                return settled.map(CallProgress::Done).map_err(|why| self.error(&why));
            }
            self.answered_before = std::mem::take(&mut self.interrupted);
        }
        let step = self.server_step().await?;
        if let CallProgress::Asked(asked, _) = &step {
            if depth(&json!(asked)) > MAX_DEPTH {
                return Err(self
                    .error(&format!("asked a question that nests over {MAX_DEPTH} levels deep")));
            }
            // It is stored with the request that follows.
            let recorded = cleared.begin(intent).await.succeed(NAME, || Json::of(asked)).map(drop);
            recorded
                .map_err(|error| self.error(&format!("asked what cannot be stored: {error}")))?;
        }
        Ok(step)
    }

    /// Sends the request, unless it is under way, and waits for the server.
    async fn server_step(&mut self) -> Result<CallProgress, McpError> {
        loop {
            let mut pending = match self.pending.take() {
                Some(pending) => pending,
                None => self.send().await?,
            };
            match pending.next().await {
                Ok(Event::Result(result)) => return Ok(step_of(result)),
                Ok(Event::Question(question)) => {
                    self.pending = Some(pending);
                    let known = self.answered_before.iter().position(|it| it.0 == question.params);
                    let Some(known) = known else {
                        let asked = Asked::MidCall { params: question.params.clone() };
                        return Ok(CallProgress::Asked(asked, Some(question)));
                    };
                    let _ = question.answer.send(self.answered_before.remove(known).1);
                }
                Err(fault) => {
                    let session = pending.session().clone();
                    drop(pending);
                    let (what, tries) = (self.subject().to_owned(), &mut self.authorizations);
                    self.connection.recover(&what, fault, &session, tries).await?;
                }
            }
        }
    }

    async fn send(&self) -> Result<Pending, McpError> {
        let request =
            self.request().map_err(|error| self.error(&format!("is not valid: {error}")))?;
        let session = self.connection.session().await?;
        match Pending::send(session.clone(), request, self.connection.endpoint.limits.call).await {
            Ok(pending) => Ok(pending),
            Err(fault) => Err(self.failure(fault, &session).await),
        }
    }

    fn request(&self) -> serde_json::Result<ClientRequest> {
        let params = &self.params;
        Ok(match self.method {
            Method::CallTool => CallToolRequest::new(Deserialize::deserialize(params)?).into(),
            Method::ReadResource => {
                ReadResourceRequest::new(Deserialize::deserialize(params)?).into()
            }
            Method::GetPrompt => GetPromptRequest::new(Deserialize::deserialize(params)?).into(),
        })
    }

    /// Puts the answers to `requests`, and the server's state, in the parameters of the next request.
    async fn continue_with(
        &mut self,
        requests: &Map<String, Value>,
        state: Option<String>,
    ) -> Result<(), McpError> {
        if requests.is_empty() && state.is_none() {
            return Err(self.error("needs input, and does not say what"));
        }
        if let Some(other) = requests.values().find(|it| it["method"] != "elicitation/create") {
            return Err(self.error(&format!("needs {}, which is not offered", other["method"])));
        }
        let mut answers = Map::new();
        for (key, request) in requests {
            answers.insert(key.clone(), self.ask(&request["params"]).await?);
        }
        if requests.is_empty() {
            tokio::time::sleep(POLL_PAUSE).await;
        }
        self.params["inputResponses"] = json!(Some(answers).filter(|answers| !answers.is_empty()));
        self.params["requestState"] = json!(state);
        if let Value::Object(params) = &mut self.params {
            params.retain(|_, value| !value.is_null());
        }
        Ok(())
    }

    /// Asks the host, for as long as the server waits. Gives the result if the call ends meanwhile.
    async fn answer_mid_call(&mut self, question: Question) -> Result<Option<Value>, McpError> {
        let Some(mut pending) = self.pending.take() else { return Ok(None) };
        let Question { params, answer: mut responder } = question;
        tokio::select! {
            biased;
            result = pending.result() => {
                return match result {
                    Ok(result) => Ok(Some(result)),
                    Err(fault) => Err(self.failure(fault, pending.session()).await),
                };
            }
            answer = self.ask(&params) => {
                let _ = responder.send(answer?);
            }
            () = responder.closed() => {}
        }
        self.pending = Some(pending);
        Ok(None)
    }

    async fn ask(&self, params: &Value) -> Result<Value, McpError> {
        match self.host {
            Some(host) => Ok(question::ask(host, &self.connection.endpoint, params).await),
            None => {
                Err(self.error(&format!("asks {}, and only a run can answer", params["message"])))
            }
        }
    }

    /// The name of the tool or the prompt, or the resource's URI.
    fn subject(&self) -> &str {
        self.params["name"].as_str().or(self.params["uri"].as_str()).unwrap_or_default()
    }

    async fn failure(&self, fault: RequestError, session: &Session) -> McpError {
        self.connection.endpoint.request_error(self.subject(), fault, session.child.as_ref()).await
    }

    fn error(&self, why: &str) -> McpError {
        let why = format!("`{}` {why}", self.subject());
        self.connection.endpoint.error(McpErrorKind::Protocol, &why)
    }
}

fn step_of(result: Value) -> CallProgress {
    if result["resultType"] != "input_required" {
        return CallProgress::Done(result);
    }
    let requests = result["inputRequests"].as_object().cloned().unwrap_or_default();
    let state = result["requestState"].as_str().map(String::from);
    CallProgress::Asked(Asked::InputRequired { requests, state }, None)
}
