//! Agents' chats, whose prefixes change, on models that reason.

use jianmu::agent::{Crew, plan_execute};
use jianmu::model::{Message, Role};
use jianmu::prelude::*;
use jianmu::store::Memory;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::wire::{PROTOCOLS, Protocol, Said, Wire};
use crate::agent::{succeed, talk, tool_results};
use crate::durable::requests_of;
use crate::support::server::Server;

/// Looks up a price.
#[tool(read_only)]
fn price() -> u32 {
    3
}

/// Pays.
#[tool(approval)]
fn pay() {}

fn call(tool: &'static str) -> Said {
    Said::call(tool, json!({})).after_thinking()
}

/// The replies of `count` turns, each of a call and an answer.
fn turns(count: usize) -> Vec<Said> {
    vec![[call("price"), Said::text("Three.").after_thinking()]; count].concat()
}

fn shopper(wire: Wire, server: &Server) -> Agent {
    Agent::new(wire.model(server)).instructions("Help.").tools(tools![price])
}

/// How many replies' reasoning each request carried.
fn reasoning_returned(wire: Wire, server: &Server) -> Vec<usize> {
    let mark = wire.pick(["Let me see.", "sealed by", "Let me see.", "00670065006d"]);
    server.requests().iter().map(|it| it.body.to_string().matches(mark).count()).collect()
}

pub async fn reasoning_goes_back_for_as_long_as_it_is_valid(wire: Wire) {
    let wire = wire.current();
    let server = wire.serve(turns(3)).await;
    let mut runner = talk(shopper(wire, &server));
    succeed(&mut runner).await;
    runner.state_mut().chat.set_notes("The customer is Ann.");
    succeed(&mut runner).await;
    succeed(&mut runner).await;
    // Only Claude's is bound to the system prompt.
    let expected =
        if wire.protocol == Protocol::Messages { [0, 1, 0, 1, 2, 3] } else { [0, 1, 2, 3, 4, 5] };
    assert_eq!(reasoning_returned(wire, &server), expected);
}

pub async fn a_chat_goes_on_in_a_window_and_after_a_system_message(wire: Wire) {
    let wire = wire.current();
    let server = wire.serve(turns(4)).await;
    let mut runner = talk(shopper(wire, &server).context(|prompt, _| prompt.keep_last(6)));
    for turn in 0..4 {
        succeed(&mut runner).await;
        if turn == 2 {
            runner.state_mut().chat.push(Message::system("Rhyme."));
        }
    }
    let requests = server.requests();
    assert!(requests.len() == 8 && requests[7].body.to_string().contains("Rhyme."));
}

#[derive(Deserialize, JsonSchema)]
struct Quote {
    euros: u32,
}

#[derive(State, Default)]
struct Quoting {
    chat: Chat,
    quote: Option<Quote>,
}

pub async fn a_soft_landing_and_a_repair_keep_the_reasoning_and_forbid_calls(wire: Wire) {
    let with_mistral = (wire.protocol == Protocol::Chat).then_some(wire.named("mistral-large"));
    for wire in [wire.current()].into_iter().chain(with_mistral) {
        let server = wire.serve(turns(1)).await;
        let mut runner = talk(shopper(wire, &server).max_rounds(1).soft_landing());
        succeed(&mut runner).await;
        assert_eq!(reasoning_returned(wire, &server), [0, 1]);

        let replies = turns(1).into_iter().chain([Said::text(r#"{"euros":3}"#)]);
        let server = wire.serve(replies).await;
        let agent = shopper(wire, &server);
        let tree = tree! { <Quoting> react(&mut chat, prompt = "Price?", agent = agent) -> quote };
        let mut runner = Runner::new(tree, Quoting::default());
        succeed(&mut runner).await;
        assert_eq!(runner.state().quote.as_ref().unwrap().euros, 3);
        assert!(reasoning_returned(wire, &server)[2] > 0);
        let repair = server.requests().remove(2).body;
        assert!(repair.get("tools").is_none() || repair["tool_choice"]["type"] == "none");
    }
}

pub async fn plans_between_rounds_keep_the_roles_in_order(wire: Wire) {
    let wire =
        if wire.protocol == Protocol::Chat { wire.named("mistral-large") } else { wire.current() };
    let replies =
        [Said::text("1. Look."), call("price"), Said::text("1. Answer."), Said::text("Three.")];
    let server = wire.serve(replies).await;
    let crew = Crew::new(shopper(wire, &server));
    let tree = tree! { <Order> plan_execute(&mut chat, prompt = "Price?", crew = crew) -> answer };
    let mut runner = Runner::new(tree, Order::default());
    succeed(&mut runner).await;
    let last = server.requests().remove(3).body.to_string();
    assert!(last.contains("1. Answer.") && !last.contains("I have the results."));
}

pub async fn an_empty_reply_after_results_is_asked_about_once_and_fails_nothing(wire: Wire) {
    let wire = wire.current();
    let replies = [
        call("price"),
        Said::default(),
        Said::text("Three."),
        call("price"),
        Said::default(),
        Said::default(),
    ];
    let server = wire.serve(replies.into_iter().chain(turns(1))).await;
    let mut runner = talk(shopper(wire, &server));
    for (answer, requests) in [("Three.", 3), ("", 6), ("Three.", 8)] {
        succeed(&mut runner).await;
        assert_eq!(
            (runner.state().answer.as_deref(), server.requests().len()),
            (Some(answer), requests)
        );
    }
    let chat = &runner.state().chat;
    assert_eq!((tool_results(chat).len(), chat.usage().total()), (3, 8 * 15));
    assert_eq!(chat.messages().iter().filter(|it| it.role() == Role::User).count(), 3);
}

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    chat: Chat,
    answer: Option<String>,
}

/// The run pauses inside a turn, and a deploy changes its agent.
pub async fn a_stored_chat_goes_on_with_any_other_model_instructions_and_tools(wire: Wire) {
    let first = wire.current();
    let others = PROTOCOLS.map(|protocol| Wire::streamed(protocol).current());
    let chat = Wire::streamed(Protocol::Chat);
    let others = others
        .into_iter()
        .chain(["gemini-3.6-flash", "mistral-large"].map(|name| chat.named(name)));
    for second in others.map(Some).chain([None]) {
        let (store, old_server) =
            (Memory::new(), first.serve([call("price"), call("pay"), Said::text("Paid.")]).await);
        let attach = |agent: Agent| {
            let tree =
                tree! { <Order> react(&mut chat, prompt = "Buy tea.", agent = agent) -> answer };
            Runner::new(tree, Order::default()).attach(store.clone(), "order")
        };
        let before = shopper(first, &old_server).tools(tools![pay]);
        let request = requests_of(&mut attach(before).await.unwrap()).await.remove(0);
        store.resolve("order", request.id(), Answer::Approve).await.unwrap();

        let new_server = second.unwrap_or(first).serve([Said::text("Paid.")]).await;
        let model = second.map_or_else(|| first.model(&old_server), |it| it.model(&new_server));
        let mut runner =
            attach(Agent::new(model).instructions("Be brief.").tools(tools![pay])).await.unwrap();
        succeed(&mut runner).await;
        assert_eq!(runner.state().answer.as_deref(), Some("Paid."));
        assert_eq!(old_server.requests().len() + new_server.requests().len(), 3);
    }
}

pub async fn no_request_after_a_handoff_a_steer_or_a_compaction_is_refused(wire: Wire) {
    use jianmu::agent::{OnMessage, Team, conversation, on_message, respond_as_team};
    use jianmu::{EventKind, TurnEnding, Worker};

    use crate::conversation::handoffs::{Desk, Support};
    use crate::conversation::{ask, until_event};

    /// Gives the terms.
    #[tool(read_only)]
    fn terms() -> String {
        "A long clause. ".repeat(60)
    }
    let with_mistral = (wire.protocol == Protocol::Chat).then_some(wire.named("mistral-large"));
    for wire in [wire.current()].into_iter().chain(with_mistral) {
        let answer = || Said::text("So it is.").after_thinking();
        let handoff = Said::call("hand_off", json!({ "to": "Billing" })).after_thinking();
        let replies = [handoff, call("terms"), call("pay"), answer(), call("terms"), call("terms")];
        let server = wire.serve(replies.into_iter().chain(vec![answer(); 20])).await;
        let triage = Agent::new(wire.model(&server).context_window(1100)).instructions("Route.");
        let billing = triage.clone().instructions("Bill.").tools(tools![terms, pay]);
        let team = Team::new(
            move |desk| if *desk == Desk::Triage { triage.clone() } else { billing.clone() },
        );
        let worker = Worker::new(Memory::new()).tree("support", move || {
            let tree = tree! { <Support> conversation(&mut chat) { sequence {
                on_message(action = OnMessage::Steer),
                respond_as_team(&mut chat, in_charge: &mut desk, team = team.clone()) -> _,
            } } };
            Runner::new(tree, Support::default())
        });
        let chat = worker.conversation("support", "ann");
        let talk = async {
            let (turn, answered) =
                (chat.say("Pay.").await.unwrap(), TurnEnding::Answered("So it is.".into()));
            until_event(&turn, |it| {
                matches!(it, EventKind::Requested { .. } | EventKind::TurnEnded { .. })
            })
            .await;
            assert_eq!(ask(&chat, "Any news?").await, answered);
            let request = chat.run().requests().await.unwrap().remove(0);
            chat.run().resolve(request.id(), Answer::Approve).await.unwrap();
            assert_eq!(turn.ending().await.unwrap(), answered);
            for _ in 0..4 {
                assert_eq!(ask(&chat, &"And so on. ".repeat(60)).await, answered);
            }
        };
        worker.run(talk).await;
        let sent = String::from_iter(server.requests().iter().map(|it| it.body.to_string()));
        assert!(sent.contains("[Shortened.") && sent.contains("A summary of the conversation"));
    }
}
