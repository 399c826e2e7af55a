//! The MCP server. `conformance.sh` runs the official suite against it too.

use jianmu::Worker;
use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::serve::McpTools;
use jianmu::store::{Memory, RunStatus};
use jianmu::tool::ToolProvider;
use jianmu::tool::mcp::{Mcp, StdioServer};
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Events, Site, double, refund, refusal, trusting};
use crate::cluster::until;
use crate::durable::Ledger;
use crate::support::example;

#[derive(Deserialize, JsonSchema)]
struct Basket {
    cents: u32,
}

#[derive(Serialize, JsonSchema)]
struct Bill {
    payer: String,
    cents: u32,
}

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: u32,
}

#[node]
fn add_tax(cents: &mut u32) -> Result<(), &'static str> {
    *cents += *cents / 10;
    (*cents > 0).then_some(()).ok_or("the basket is empty")
}

#[test]
fn a_tree_whose_input_is_not_an_object_is_refused() {
    let order = |cents: u32, _: &str| Order { cents, ..Order::default() };
    let error = McpTools::new("shop").tree("bill", "", order, |order| order.cents).unwrap_err();
    assert!(error.to_string().contains("`bill` must be a struct"), "{error}");
}

async fn shop(store: &Memory, ledger: &Ledger) -> Site {
    let tools = McpTools::new("shop")
        .tools(tools![refund(ledger = ledger.clone()), double])
        .tools(Agent::new(Scripted::new().text("Blue.")).into_tool("advise", "Gives advice."))
        .tree(
            "bill",
            "Adds the tax.",
            |basket: Basket, caller| Order { customer: caller.into(), cents: basket.cents },
            |order| Bill { payer: order.customer, cents: order.cents },
        )
        .unwrap();
    let worker = Worker::new(store.clone()).mcp_tools(&tools);
    let worker = worker
        .tree("bill", || Runner::new(tree! { <Order> add_tax(&mut cents) }, Order::default()));
    Site::of(axum::Router::new().nest("/mcp", trusting(&worker).mcp(&tools))).await.running(worker)
}

impl Site {
    fn rpc(&self, user: &str, method: &str, params: Value) -> RequestBuilder {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.post(user, "/mcp", body).header("accept", "application/json, text/event-stream")
    }

    /// A request of revision 2026-07-28, from a client with these `capabilities`. Gives its result, or else its error.
    async fn call(
        &self,
        user: &str,
        capabilities: &Value,
        method: &str,
        mut params: Value,
    ) -> Value {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
            "io.modelcontextprotocol/clientCapabilities": capabilities,
        });
        let name = params["name"].as_str().or(params["taskId"].as_str()).map(String::from);
        let request = self
            .rpc(user, method, params)
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", method);
        let text =
            refusal(name.into_iter().fold(request, |it, name| it.header("mcp-name", name))).await.1;
        let reply: Value =
            serde_json::from_str(text.trim().rsplit("data: ").next().unwrap()).unwrap();
        reply.get("result").unwrap_or(&reply["error"]).clone()
    }
}

fn accepting(asked: &Value, content: Value) -> Value {
    let id = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    json!({ id: { "action": "accept", "content": content } })
}

#[tokio::test]
async fn tools_a_tree_and_an_agent_are_offered_with_the_schemas_of_their_types() {
    let (site, none) = (shop(&Memory::new(), &Ledger::default()).await, json!({}));
    let tools = site.call("ann", &none, "tools/list", json!({})).await["tools"].take();
    assert_eq!(
        json!(Vec::from_iter((0..4).map(|it| &tools[it]["name"]))),
        json!(["refund", "double", "advise", "bill"])
    );
    assert_eq!(
        (&tools[3]["inputSchema"]["required"], &tools[3]["outputSchema"]["required"]),
        (&json!(["cents"]), &json!(["payer", "cents"]))
    );

    let call = async |name: &str, arguments: Value| {
        site.call("ann", &none, "tools/call", json!({ "name": name, "arguments": arguments })).await
    };
    assert_eq!(
        call("bill", json!({ "cents": 100 })).await["structuredContent"],
        json!({ "payer": "ann", "cents": 110 })
    );
    assert_eq!(
        call("advise", json!({ "task": "Which colour?" })).await["content"][0]["text"],
        "Blue."
    );
    for (name, arguments, cause) in [
        ("bill", json!({ "cents": 0 }), "the call has failed"),
        ("bill", json!({ "cents": 1, "customer": "bob" }), "customer"),
        ("advise", json!({}), "task"),
    ] {
        let result = call(name, arguments).await;
        assert!(
            result["isError"] == true
                && result["content"][0]["text"].as_str().unwrap().contains(cause),
            "{result}"
        );
    }
    // The model's script has run out. That is the server's own trouble, as is the failure of a tree.
    for (name, arguments) in
        [("advise", json!({ "task": "And?" })), ("bill", json!({ "cents": 0 }))]
    {
        assert_eq!(call(name, arguments).await["content"][0]["text"], "the call has failed");
    }
    assert!(
        call("refund", json!({})).await["data"]["requiredCapabilities"]["elicitation"].is_object()
    );
    assert_eq!(call("nosuch", json!({})).await["message"], "there is no tool `nosuch`");
}

#[tokio::test]
async fn a_call_that_suspends_asks_its_own_caller_and_goes_on_at_another_server() {
    let (store, ledger, asks) = (Memory::new(), Ledger::default(), json!({ "elicitation": {} }));
    for (tool, content, text) in
        [("refund", json!({}), "refunded"), ("double", json!({ "answer": "21" }), "42")]
    {
        let asked = shop(&store, &ledger)
            .await
            .call("ann", &asks, "tools/call", json!({ "name": tool }))
            .await;
        let site = shop(&store, &ledger).await;
        let again = json!({ "name": tool, "requestState": asked["requestState"], "inputResponses": accepting(&asked, content) });
        assert_eq!(
            site.call("bob", &asks, "tools/call", again.clone()).await["message"],
            "there is no such task or call"
        );
        let mut other = again.clone();
        other["arguments"] = json!({ "order": 8 });
        assert_eq!(site.call("ann", &asks, "tools/call", other).await["code"], -32602);
        for _ in 0..2 {
            assert_eq!(
                site.call("ann", &asks, "tools/call", again.clone()).await["content"][0]["text"],
                text
            );
        }
    }
    assert_eq!(ledger.lines().len(), 1);
}

#[tokio::test]
async fn for_a_client_that_takes_tasks_it_becomes_one() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let (site, tasks) = (
        shop(&store, &ledger).await,
        json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } }),
    );
    let start = async || json!({ "taskId": site.call("ann", &tasks, "tools/call", json!({ "name": "refund" })).await["taskId"] });
    let reaches = async |task: &Value, status: &str| {
        until(status, async || {
            site.call("ann", &tasks, "tasks/get", task.clone()).await["status"] == status
        })
        .await;
        site.call("ann", &tasks, "tasks/get", task.clone()).await
    };
    let (approved, cancelled) = (start().await, start().await);
    let mut update = approved.clone();
    update["inputResponses"] =
        accepting(&reaches(&approved, "input_required").await, json!({ "approve": true }));
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        assert_eq!(site.call("bob", &tasks, method, update.clone()).await["code"], -32602);
    }
    site.call("ann", &tasks, "tasks/update", update).await;
    assert_eq!(reaches(&approved, "completed").await["result"]["content"][0]["text"], "refunded");
    site.call("ann", &tasks, "tasks/cancel", cancelled.clone()).await;
    reaches(&cancelled, "cancelled").await;
    assert_eq!(ledger.lines().len(), 1);
}

#[tokio::test]
async fn a_session_is_its_callers_alone_and_a_cancelled_call_cannot_act_later() {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let site = shop(&store, &ledger).await;
    let client = json!({ "name": "test", "version": "1" });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": { "elicitation": {} }, "clientInfo": client });
    let session =
        site.rpc("ann", "initialize", hello).send().await.unwrap().headers()["mcp-session-id"]
            .clone();
    let send = |user, body| {
        site.post(user, "/mcp", body)
            .header("accept", "application/json, text/event-stream")
            .header("mcp-session-id", &session)
    };
    refusal(send("ann", json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))).await;
    let call = json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": { "name": "refund" } });
    let mut events = Events::open(send("ann", call)).await;
    let asked = events.next().await.unwrap().clone();
    assert_eq!(asked["method"], "elicitation/create");
    let approval = json!({ "jsonrpc": "2.0", "id": asked["id"], "result": { "action": "accept", "content": {} } });
    assert_eq!(refusal(send("bob", approval)).await.0, 404);

    refusal(send("ann", json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 2 } }))).await;
    until("the call is cancelled", async || {
        store.runs().await.unwrap()[0].status == RunStatus::Cancelled
    })
    .await;
    assert!(ledger.lines().is_empty());
}

#[tokio::test]
async fn it_is_served_on_standard_input_and_output() {
    let program = example("mcp-conformance-server").get_program().to_owned();
    let mcp =
        Mcp::builder().stdio("own", StdioServer::new(program).args(["--stdio"])).connect().await;
    let tools = mcp.tools().await.unwrap();
    let tool = tools
        .specs()
        .iter()
        .find(|spec| spec.name().ends_with("test_simple_text"))
        .map(|spec| spec.name().to_owned());
    let tool = tools.get(&tool.unwrap()).unwrap();
    let text = tool.call(&json!({}), &Ctx::for_test()).await.unwrap();
    assert_eq!(text, "This is a simple text response for testing.");
}

#[tokio::test]
async fn a_caller_reads_a_tools_own_error_and_not_its_panic() {
    #[tool(read_only)]
    fn find(order: u32) -> Result<(), &'static str> {
        assert_ne!(order, 0, "private");
        Err("there is no such order")
    }
    let tools = McpTools::new("shop").tools(tools![find]);
    let worker = Worker::new(Memory::new()).mcp_tools(&tools);
    let site = Site::of(axum::Router::new().nest("/mcp", trusting(&worker).mcp(&tools))).await;
    let site = site.running(worker);
    for (order, told) in [(1, "there is no such order"), (0, "the call has failed")] {
        let call = json!({ "name": "find", "arguments": { "order": order } });
        let result = site.call("ann", &json!({}), "tools/call", call).await;
        assert_eq!(
            (&result["isError"], &result["content"][0]["text"]),
            (&json!(true), &json!(told))
        );
    }
}
