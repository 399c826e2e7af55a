//! Roles that are models, the swarm tools, and tool providers.

use jianmu::BoxError;
use jianmu::async_trait;
use jianmu::model::{Message, Reply, Role as Speaker, Scripted};
use jianmu::prelude::*;
use jianmu::skill::Catalog;
use jianmu::swarm::{Address, Role, Spawn};
use jianmu::tool::{ToolPolicy, ToolProvider, ToolSet, Verdict};
use serde_json::json;

use super::{builder, message, named, waits};
use crate::durable::Ledger;

fn results(script: &Scripted) -> Vec<String> {
    let last = script.requests().pop().unwrap();
    last.messages()
        .iter()
        .filter(|said| said.role() == Speaker::Tool)
        .map(|said| said.text().to_owned())
        .collect()
}

fn parrot() -> Agent {
    Agent::new(Model::from_fn(|request| {
        Ok(Reply::new(Message::assistant(format!(
            "<{}>",
            request.messages().last().unwrap().text()
        ))))
    }))
}

#[tokio::test(start_paused = true)]
async fn a_model_spawns_sends_lists_and_waits() {
    let ledger = Ledger::default();
    let script = Scripted::new()
        .call("spawn_agent", json!({ "role": "helper", "task": "count" }))
        .call("wait_for_message", json!({}))
        .call("wait_for_message", json!({ "seconds": 5 }))
        .call("send_message", json!({ "to": "group:team", "message": "done" }))
        .call("send_message", json!({ "to": "nobody", "message": "x" }))
        .call("spawn_agent", json!({ "role": "boss", "task": "x" }))
        .call("list_agents", json!({}))
        .text("All done.");
    let skills = Catalog::builder().open().unwrap().select(["code-review"]);
    let lead = Role::agent("lead", Agent::new(script.clone()).instructions("Lead.").skills(skills));
    let swarm = builder(&ledger)
        .roles(lead)
        .roles(Role::agent("helper", parrot()).description("Helps."))
        .start()
        .await
        .unwrap();
    swarm
        .spawn_with(Spawn::new("echo", ()).id("e").subscribe(Address::group("team")))
        .await
        .unwrap();
    assert_eq!(
        swarm.spawn("lead", "Count.").await.unwrap().join::<String>().await.unwrap(),
        "All done."
    );

    let (first, results) = (&script.requests()[0], results(&script));
    assert!(
        first
            .instructions()
            .unwrap()
            .starts_with("Lead.\n\nYou are the agent `lead-1`.\n\nThese skills")
    );
    assert_eq!(first.messages()[0].text(), "Count.");
    assert_eq!(
        results[..5],
        [
            "helper-2",
            "`helper-2` has finished: <count>",
            "No message has come.",
            "Sent.",
            "Error: there is no agent `nobody` that is alive"
        ]
    );
    assert_eq!(
        results[5],
        "Error: there is no role `boss`; the roles are: deaf, echo, helper, lead"
    );
    assert!(
        results[6].contains(r#"{"id":"e","role":"echo"}"#)
            && results[6].contains(r#""description":"Helps.""#)
    );
    waits(&swarm).await;
    assert_eq!(ledger.lines(), ["e: done"]);
}

#[tokio::test(start_paused = true)]
async fn a_responder_answers_requests_and_is_otherwise_silent() {
    let ledger = Ledger::default();
    #[role]
    async fn talker(cx: &Ctx) -> Result<String, jianmu::swarm::SwarmError> {
        cx.send("r", "no need to answer").await?;
        let answer = cx.request("r", json!({ "n": 1 })).await?;
        let silence = tokio::time::timeout(std::time::Duration::from_secs(9), cx.receive()).await;
        assert!(silence.is_err());
        Ok(answer)
    }
    let swarm = builder(&ledger)
        .roles(Role::responder("r", parrot()))
        .roles(roles![talker])
        .start()
        .await
        .unwrap();
    named(&swarm, "r", "r").await;
    assert_eq!(
        named(&swarm, "talker", "t").await.join::<String>().await.unwrap(),
        r#"<Message from `t`: {"n":1}>"#
    );
    assert_eq!(swarm.request::<String>("r", "hi").await.unwrap(), "<Message from the host: hi>");
}

#[tokio::test]
async fn an_approval_inside_an_agent_is_answered_from_outside() {
    let script = Scripted::new().call("list_agents", json!({})).text("seen");
    let policy =
        ToolPolicy::new().guard(|_: &jianmu::model::ToolCall| Verdict::Ask("curious".into()));
    let swarm = Swarm::builder()
        .roles(Role::agent("a", Agent::new(script.clone())))
        .extension(policy)
        .start()
        .await
        .unwrap();
    let agent = swarm.spawn("a", "look").await.unwrap();
    assert_eq!(waits(&swarm).await, ["`a-1` waits for the host's answer"]);
    agent
        .resolve(agent.requests().await.unwrap()[0].id(), Answer::Deny("no".into()))
        .await
        .unwrap();
    assert_eq!(agent.join::<String>().await.unwrap(), "seen");
    assert_eq!(results(&script), ["Error: the host denied this call: no"]);
}

#[tool]
fn lookup(#[bind] source: &str) -> String {
    source.to_owned()
}

#[tool(name = "send_message")]
fn own_send() -> &'static str {
    "own"
}

struct Source(&'static str, Ledger);

#[async_trait]
impl ToolProvider for Source {
    async fn tools(&self) -> Result<ToolSet, BoxError> {
        self.1.add(format!("open {}", self.0));
        if self.0 == "broken" {
            Err("no server".into())
        } else {
            Ok(tools![lookup(source = self.0)])
        }
    }

    async fn close(&self) {
        self.1.add(format!("close {}", self.0));
    }
}

#[tokio::test]
async fn providers_are_opened_in_order_explained_and_closed_in_reverse() {
    let (ledger, script) = (
        Ledger::default(),
        Scripted::new().call("lookup", json!({})).call("send_message", json!({})).text("ok"),
    );
    let with = |names: [&'static str; 2]| {
        names.iter().fold(Swarm::builder(), |swarm, name| {
            swarm.tool_provider(*name, Source(name, ledger.clone()))
        })
    };
    let role = Role::agent("a", Agent::new(script.clone()).tools(tools![own_send]));
    let swarm = with(["old", "new"]).swarm_tools(&["list_agents", "send_message"]).roles(role);
    let swarm =
        swarm.agent_defaults(|agent, _| agent.instructions("Shared.")).start().await.unwrap();
    let explained = Vec::from_iter(
        swarm
            .explain_tools()
            .iter()
            .map(|it| format!("{} {} {:?}", it.tool, it.provider, it.replaces)),
    );
    assert_eq!(
        explained,
        ["list_agents swarm []", "send_message swarm []", "lookup new [\"old\"]"]
    );

    swarm.spawn("a", "go").await.unwrap().join::<String>().await.unwrap();
    let request = &script.requests()[0];
    assert_eq!(
        Vec::from_iter(request.tools().iter().map(|tool| tool.name())),
        ["list_agents", "lookup", "send_message"]
    );
    assert!(request.instructions().unwrap().starts_with("Shared."));
    assert_eq!(results(&script), ["new", "own"]);
    swarm.close().await;
    assert_eq!(
        message(with(["fine", "broken"]).start().await),
        "the tool provider `broken` failed: no server"
    );
    assert_eq!(
        ledger.lines().join(", "),
        "open old, open new, close new, close old, open fine, open broken, close broken, close fine"
    );
}

#[tokio::test]
async fn a_providers_tools_can_vary_by_agent() {
    struct ByRole;
    #[async_trait]
    impl ToolProvider for ByRole {
        async fn tools(&self) -> Result<ToolSet, BoxError> {
            Ok(tools![lookup(source = "anyone")].following(|cx: &Ctx| {
                match cx.me().unwrap().profile().role() {
                    "guest" => ToolSet::new(),
                    role => tools![lookup(source = role.to_owned())],
                }
            }))
        }
    }
    for (role, found) in [("guest", "fixed"), ("clerk", "clerk")] {
        let script = Scripted::new().call("lookup", json!({})).text("ok");
        let swarm = Swarm::builder()
            .tool_provider("fixed", Source("fixed", Ledger::default()))
            .tool_provider("by role", ByRole)
            .roles(Role::agent(role, Agent::new(script.clone())).given_tools(&["lookup"]));
        let swarm = swarm.start().await.unwrap();
        swarm.spawn(role, "go").await.unwrap().join::<String>().await.unwrap();
        assert_eq!((results(&script), script.requests()[0].tools().len()), (vec![found.into()], 1));
    }
}

#[tokio::test]
#[ignore = "it needs a real model: see `tests/model/ollama/run.sh`"]
async fn on_the_real_model_one_agent_reaches_another() {
    let agent = crate::support::real_agent();
    let swarm = Swarm::builder()
        .roles(Role::agent("model", agent))
        .swarm_tools(&["send_message"])
        .start()
        .await
        .unwrap();
    let (mut events, bob) = (swarm.events(), named(&swarm, "model", "bob").await);
    bob.pause().await.unwrap();
    let alice =
        Spawn::new("model", "Send the message \"The launch is on Friday\" to the agent bob.")
            .id("alice");
    println!("alice: {:?}", swarm.spawn_with(alice).await.unwrap().join::<String>().await.unwrap());
    bob.resume().await.unwrap();
    let mut sent = Vec::new();
    loop {
        let event = events.recv().await.unwrap();
        match (event.agent(), event.kind()) {
            (Some("alice"), jianmu::EventKind::MailSent { to, payload, .. }) => {
                sent.push(format!("{to}: {payload}"))
            }
            (Some("bob"), jianmu::EventKind::ModelFinished { text, calls, .. }) => {
                break println!("{sent:?}; bob: {text:?}, {calls} calls");
            }
            (_, jianmu::EventKind::SwarmIdle { waits, .. }) => {
                assert!(!sent.is_empty(), "{waits:?}")
            }
            _ => {}
        }
    }
    assert!(sent[0].starts_with("agent `bob`") && sent[0].contains("Friday"), "{sent:?}");
}

#[tokio::test(start_paused = true)]
async fn a_role_can_be_given_only_some_tools() {
    let script = Scripted::new().text("done");
    let role =
        |name, tools: &[&str]| Role::agent(name, Agent::new(script.clone())).given_tools(tools);
    let swarm =
        Swarm::builder().roles(role("worker", &["send_message"])).roles(role("typo", &["send"]));
    let swarm = swarm.start().await.unwrap();
    swarm.spawn("worker", "go").await.unwrap().join::<String>().await.unwrap();
    let sent = script.requests().remove(0);
    assert_eq!(Vec::from_iter(sent.tools().iter().map(|tool| tool.name())), ["send_message"]);
    assert_eq!(swarm.tools().specs().len(), 4);
    assert!(message(swarm.spawn("typo", "go").await).contains("there is no tool named `send`"));
}

#[tokio::test(start_paused = true)]
async fn the_host_and_agents_can_see_who_is_there() {
    #[role]
    async fn census(cx: &Ctx) -> Result<(Vec<String>, bool), BoxError> {
        let ids = cx.agents().await?.iter().map(|agent| agent.id().to_owned()).collect();
        Ok((ids, cx.agent("nobody").await?.is_some()))
    }
    let swarm = builder(&Ledger::default()).roles(roles![census]).start().await.unwrap();
    let (agent, team) = (named(&swarm, "deaf", "a").await, Address::group("team"));
    agent.subscribe(team.clone()).await.unwrap();
    let seen: (Vec<String>, bool) = named(&swarm, "census", "c").await.join().await.unwrap();
    assert_eq!(seen, (vec!["a".into(), "c".into()], false));
    assert_eq!(swarm.members(&team).await.unwrap(), ["a"]);

    let standing = async || (agent.is_alive().await.unwrap(), agent.is_paused().await.unwrap());
    assert_eq!(standing().await, (true, false));
    agent.pause().await.unwrap();
    assert_eq!(standing().await, (true, true));
    agent.kill().await.unwrap();
    assert_eq!(standing().await, (false, false));
    assert!(swarm.members(&team).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_agents_model_is_chosen_by_its_profile() {
    let large = Scripted::new().text("large");
    let role = Role::agent("a", Agent::new(Scripted::new().text("small")));
    let chosen = large.clone();
    let swarm =
        Swarm::builder().roles(role).agent_defaults(|agent, _| agent.instructions("Be brief."));
    let swarm = swarm.agent_defaults(move |agent, profile| {
        if profile.metadata().contains_key("hard") { agent.model(chosen.clone()) } else { agent }
    });
    let swarm = swarm.start().await.unwrap();
    for (order, model) in
        [(Spawn::new("a", "go"), "small"), (Spawn::new("a", "go").metadata("hard", true), "large")]
    {
        assert_eq!(swarm.spawn_with(order).await.unwrap().join::<String>().await.unwrap(), model);
    }
    assert!(large.requests()[0].instructions().unwrap().starts_with("Be brief."));
}
