//! MCP's requests, for one caller.

// Revision 2026-07-28 has deprecated logging, which the clients of earlier revisions still use.
#![allow(deprecated)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, GetTaskParams, GetTaskResult,
    Implementation, ListToolsResult, LoggingLevel, PaginatedRequestParams, ProtocolVersion,
    ServerCapabilities, ServerInfo, SetLevelRequestParams, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::call::{CallRun, CallStatus, error_result, input_digest};
use super::{McpTools, elicitation};
use crate::core::event::EventKind;
use crate::core::failure::error_chain;
use crate::core::future::first;
use crate::core::request::{Answer, Request};
use crate::serve::Server;
use crate::serve::refusal::Refusal;
use crate::store::StoreError;
use crate::text::shorten;

/// A call that takes longer becomes a task, if its client takes tasks.
const TASK_DELAY: Duration = Duration::from_secs(1);

type Context = RequestContext<RoleServer>;

pub(super) struct Handler {
    pub server: Server,
    pub tools: McpTools,
    pub caller: String,
    wants_logs: AtomicBool,
}

/// rmcp's types cannot be built as literals, so results are written as the JSON of the specification.
fn typed<T: DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    serde_json::from_value(json).map_err(|error| ErrorData::internal_error(error.to_string(), None))
}

/// Whether the client's revision has the server ask by a request of its own, and not by a result.
fn is_legacy(context: &Context) -> bool {
    context
        .protocol_version()
        .is_none_or(|version| version.as_str() < ProtocolVersion::V_2026_07_28.as_str())
}

impl Handler {
    pub fn new(server: Server, tools: McpTools, caller: String) -> Self {
        Self { server, tools, caller, wants_logs: true.into() }
    }

    fn failed(&self, error: StoreError) -> ErrorData {
        ErrorData::internal_error(Refusal::from(error).explain(&self.server).1, None)
    }

    async fn find(&self, task: String) -> Result<CallRun<'_>, ErrorData> {
        let found = CallRun::find(self, task).await.map_err(|error| self.failed(error))?;
        found.ok_or_else(|| ErrorData::invalid_params("there is no such task or call", None))
    }

    async fn answer(
        &self,
        call: &CallRun<'_>,
        responses: impl Fn(&str) -> Option<Value>,
    ) -> Result<(), ErrorData> {
        call.answer(responses).await.map_err(|error| match error {
            StoreError::Value(why) => ErrorData::invalid_params(why, None),
            other => self.failed(other),
        })
    }

    /// Follows the call's run, from the event `after`, until the client can be given something.
    async fn follow(
        &self,
        call: &CallRun<'_>,
        after: u64,
        context: &Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let failed = |error| self.failed(error);
        let client = context.client_capabilities().unwrap_or_default();
        let task_at =
            (client.supports_tasks() && !is_legacy(context)).then(|| Instant::now() + TASK_DELAY);
        let mut events = call.run.events(after);
        loop {
            let info = call.run.info().await.map_err(failed)?;
            while let Some(event) = events.recv_up_to(info.last_event).await.map_err(failed)? {
                self.pass_on(event.kind(), context).await;
            }
            match call.status(&info).await.map_err(failed)? {
                CallStatus::Ended(result) => return typed(result).map(CallToolResponse::Complete),
                CallStatus::Cancelled => {
                    return typed(error_result("the call was cancelled"))
                        .map(CallToolResponse::Complete);
                }
                status
                    if task_at.is_some_and(|at| {
                        Instant::now() >= at || !matches!(status, CallStatus::Working)
                    }) =>
                {
                    let mut task = call.describe(status).await.map_err(failed)?;
                    task["resultType"] = "task".into();
                    return typed(task).map(CallToolResponse::Task);
                }
                CallStatus::Asking(requests) if is_legacy(context) => {
                    self.ask(call, &requests[0], context).await?
                }
                CallStatus::Asking(requests) => {
                    if let Some(lacking) =
                        requests.iter().find_map(|it| elicitation::lacking_capability(it, &client))
                    {
                        return Err(ErrorData::missing_required_client_capability(typed(lacking)?));
                    }
                    let asked = elicitation::input_requests(&requests);
                    let result = json!({ "resultType": "input_required", "inputRequests": asked, "requestState": call.task });
                    return typed(result).map(CallToolResponse::InputRequired);
                }
                CallStatus::Working | CallStatus::WaitingForOperator => {
                    let news = events.wait_among(self.server.usage.open_responses());
                    match task_at {
                        Some(at) => _ = timeout_at(at, news).await,
                        None => news.await,
                    }
                }
            }
        }
    }

    /// Asks a client of an earlier revision.
    async fn ask(
        &self,
        call: &CallRun<'_>,
        request: &Request,
        context: &Context,
    ) -> Result<(), ErrorData> {
        let deny = async |why: String| {
            call.run
                .resolve(request.id(), Answer::Deny(why))
                .await
                .map_err(|error| self.failed(error))
        };
        if elicitation::lacking_capability(
            request,
            &context.client_capabilities().unwrap_or_default(),
        )
        .is_some()
        {
            return deny("the user must be asked, and this client cannot ask them".to_owned())
                .await;
        }
        let response =
            match context.peer.send_request(typed(elicitation::input_request(request))?).await {
                Ok(response) => json!(response),
                Err(error) => {
                    return deny(format!(
                        "the client has not answered: {}",
                        shorten(&error.to_string(), 200)
                    ))
                    .await;
                }
            };
        self.answer(call, |id| (id == request.id()).then(|| response.clone())).await
    }

    /// Tells the client what a tool or a node has announced as `progress` or `log`.
    async fn pass_on(&self, event: &EventKind, context: &Context) {
        let EventKind::Custom { name, payload } = event else { return };
        let notification = match (&**name, context.meta.get_progress_token()) {
            ("progress", Some(token)) if payload.is_object() => {
                let mut params = payload.clone();
                params["progressToken"] = json!(token);
                json!({ "method": "notifications/progress", "params": params })
            }
            ("log", _) if is_legacy(context) && self.wants_logs.load(Ordering::Relaxed) => {
                json!({ "method": "notifications/message", "params": { "level": "info", "data": payload } })
            }
            _ => return,
        };
        if let Ok(notification) = typed(notification) {
            // A client that has gone cancels the call.
            let _ = context.peer.send_notification(notification).await;
        }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerInfo {
        let capabilities =
            ServerCapabilities::builder().enable_logging().enable_tools().enable_tasks().build();
        ServerInfo::new(capabilities)
            .with_server_info(Implementation::new(&*self.tools.name, env!("CARGO_PKG_VERSION")))
    }

    async fn set_level(&self, request: SetLevelRequestParams, _: Context) -> Result<(), ErrorData> {
        self.wants_logs.store(
            matches!(request.level, LoggingLevel::Debug | LoggingLevel::Info),
            Ordering::Relaxed,
        );
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        typed(json!({ "tools": self.tools.list(&self.caller) }))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let failed = |error| self.failed(error);
        let arguments = request.arguments.unwrap_or_default();
        let input = input_digest(&request.name, &arguments);
        let (call, after) = if let Some(task) = request.request_state {
            let call = self.find(task).await?;
            if !call.task.ends_with(&input) {
                let why = "that `requestState` is of a call with another tool or other arguments";
                return Err(ErrorData::invalid_params(why, None));
            }
            let after = call.run.info().await.map_err(failed)?.last_event;
            self.answer(&call, |id| request.input_responses.as_ref()?.get(id).cloned()).await?;
            (call, after)
        } else {
            let unknown = || {
                ErrorData::invalid_params(
                    format!("there is no tool `{}`", shorten(&request.name, 100)),
                    None,
                )
            };
            match self.tools.prepare(&self.caller, &request.name, arguments).ok_or_else(unknown)? {
                Ok((tree, state)) => {
                    (CallRun::start(self, &tree, &state, &input).await.map_err(failed)?, 0)
                }
                Err(flaw) => {
                    return typed(error_result(error_chain(&*flaw)))
                        .map(CallToolResponse::Complete);
                }
            }
        };
        let cancelled = async {
            context.ct.cancelled().await;
            Err(ErrorData::internal_error("the call was cancelled", None))
        };
        let response = first(self.follow(&call, after, &context), cancelled).await;
        // Its client will take the call for failed, so it must not act later.
        if response.is_err() {
            call.run.cancel().await.map_err(failed)?;
        }
        response
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: Context,
    ) -> Result<GetTaskResult, ErrorData> {
        let call = self.find(request.task_id).await?;
        let task = async { call.describe(call.status(&call.run.info().await?).await?).await };
        Ok(GetTaskResult::new(typed(task.await.map_err(|error| self.failed(error))?)?))
    }

    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Result<(), ErrorData> {
        self.answer(&self.find(request.task_id).await?, |id| {
            request.input_responses.get(id).cloned()
        })
        .await
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Result<(), ErrorData> {
        self.find(request.task_id).await?.run.cancel().await.map_err(|error| self.failed(error))
    }
}
