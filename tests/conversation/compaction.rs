//! The model's view of a long chat.

use std::time::Duration;

use jianmu::agent::{ModelHook, OnMessage, Prompt};
use jianmu::model::{Message, ModelError, ModelErrorKind, Reply, Role, Scripted, ToolCall};
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Role as SwarmRole, Spawn};
use jianmu::{BoxError, EventKind, RunHandle};
use serde_json::{Value, json};

use super::{Echo, Talk, ask, is_summary, texts, tokens, worker};
use crate::agent::{self, failure_of, succeed, talk};
use crate::support::server::{self, Response, Server};

const WINDOW: usize = 1000;

fn echo() -> Echo {
    Echo { window: Some(WINDOW), pace: Duration::ZERO, ..Echo::new() }
}

fn message(turn: usize) -> String {
    format!("#{turn} {}", "and so on ".repeat(20))
}

/// A chat of so many turns, which no model has seen.
fn old_chat(turns: usize) -> Chat {
    (0..turns).flat_map(|turn| [Message::user(message(turn)), Message::assistant("Yes.")]).collect()
}

fn going_on(agent: Agent, chat: Chat) -> Runner<agent::Talk> {
    let mut runner = talk(agent);
    runner.state_mut().chat = chat;
    runner
}

#[tokio::test(start_paused = true)]
async fn a_long_conversation_is_compacted_rarely_and_its_transcript_stays_whole() {
    for is_known in [true, false] {
        let (store, echo) = (Memory::new(), echo());
        let model = if is_known {
            Model::new(echo.clone()).context_window(WINDOW as u64)
        } else {
            echo.clone().into()
        };
        let worker = worker(store.clone(), Agent::new(model), OnMessage::Queue);
        let chat = worker.conversation("talk", "ann");
        let talk = async {
            for turn in 0..60 {
                assert!(
                    ask(&chat, &message(turn))
                        .await
                        .to_string()
                        .starts_with(&format!("re: #{turn} "))
                );
            }
        };
        worker.run(talk).await;

        let (summaries, calls): (Vec<_>, Vec<_>) =
            echo.requests().into_iter().partition(|it| is_summary(it));
        let new_prefixes = calls.windows(2).filter(|pair| !pair[1].starts_with(&pair[0])).count();
        assert!(
            (4..=9).contains(&new_prefixes) && summaries.len() < 2 * new_prefixes,
            "{new_prefixes} {}",
            summaries.len()
        );
        assert!(calls.last().unwrap()[0].text().contains("facts: #0 #1 #2"));

        let (mut events, mut overflows) = (chat.run().events(0), 0);
        for _ in 0..chat.run().info().await.unwrap().last_event {
            let event = events.recv().await.unwrap().unwrap();
            overflows += usize::from(matches!(event.kind(), EventKind::ModelFailed { .. }));
            assert!(!json!(event).to_string().contains("facts"), "{event:?}");
        }
        assert_eq!(overflows, usize::from(!is_known));

        let said = Vec::from_iter(texts(&chat).await.into_iter().step_by(2));
        assert_eq!(said, Vec::from_iter((0..60).map(message)));
        assert!(chat.run().state::<Talk>().await.unwrap().chat.messages().len() < 30);

        store.fork("ann", chat.run().info().await.unwrap().step, "copy").await.unwrap();
        store.delete("ann").await.unwrap();
        assert_eq!(texts(&worker.conversation("talk", "copy")).await.len(), 120);
        store.delete("copy").await.unwrap();
        assert_eq!(store.records("").await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_chat_of_many_windows_is_summarised_in_parts_and_keeps_its_notes_and_system_messages() {
    let echo = echo();
    let mut chat = Chat::from_iter(
        [Message::system("Rhyme.")].into_iter().chain(old_chat(150).messages().to_vec()),
    );
    chat.set_notes("Ann is a member.");
    let agent = Agent::new(echo.clone()).context(|prompt, _| {
        assert!(is_summary(prompt.messages()) || prompt.instructions().contains("Ann"))
    });
    let mut runner = going_on(agent, chat);
    succeed(&mut runner).await;
    let last = echo.requests().pop().unwrap();
    assert!(last[0].text().contains("#0 #1 ") && last[1].text() == "Rhyme.", "{last:?}");
    assert_eq!((runner.state().chat.messages().len(), runner.state().chat.rounds()), (303, 1));
}

#[tokio::test]
async fn old_results_go_before_any_summary_and_can_be_read_again() {
    /// Gives a report.
    #[tool(read_only)]
    fn report() -> String {
        format!("{}the end", "é ".repeat(400))
    }
    let script = (0..6).fold(Scripted::new(), |script, _| script.call("report", json!({})));
    let script = script.call("recall_result", json!({ "result": 2, "offset": 1001 })).text("Done.");
    let mut runner =
        talk(Agent::new(Model::new(script.clone()).context_window(2200)).tools(tools![report]));
    succeed(&mut runner).await;
    let requests = script.requests();
    assert!(requests[6].messages()[2].text().contains("`recall_result` with `result` 2"));
    assert_eq!((requests[5].tools().len(), requests[6].tools().len()), (1, 2));
    let results = agent::tool_results(&runner.state().chat);
    assert!(results[0] == report() && report().ends_with(results[6]) && results[6].len() > 200);
}

#[tokio::test]
async fn a_result_that_is_larger_than_the_window_is_read_in_pages() {
    /// Gives a book.
    #[tool(read_only)]
    fn book() -> String {
        "a line of it. ".repeat(2000)
    }
    let script = Scripted::new()
        .call("book", json!({}))
        .call("recall_result", json!({ "result": 2 }))
        .text("Read.");
    let mut runner =
        talk(Agent::new(Model::new(script.clone()).context_window(2000)).tools(tools![book]));
    succeed(&mut runner).await;
    assert!(script.requests().iter().all(|request| tokens(request.messages()) < 1600));
    assert!(agent::tool_results(&runner.state().chat)[1].contains("To read on"));
}

#[tokio::test]
async fn a_long_turn_keeps_its_prompt_and_its_open_skill() {
    let folder = tempfile::tempdir().unwrap();
    let skill =
        format!("---\nname: rhyme\ndescription: Rhymes.\n---\n{}", "Always rhyme. ".repeat(40));
    std::fs::write(folder.path().join("SKILL.md"), skill).unwrap();
    let (rounds, seen) =
        (std::sync::atomic::AtomicUsize::new(0), crate::durable::Ledger::default());
    let log = seen.clone();
    let model = Model::from_fn(move |request| {
        if is_summary(request.messages()) {
            return Ok(Reply::new(Message::assistant("So far.")));
        }
        log.add(format!("{:?}", request.messages()));
        let call = match rounds.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            0 => vec![ToolCall::new("open_skill", json!({ "name": "rhyme" }))],
            20 => vec![],
            _ => vec![ToolCall::new("nothing", json!({}))],
        };
        Ok(Reply::new(Message::assistant(message(0)).with_tool_calls(call)))
    });
    let skill = jianmu::skill::Skill::load(folder.path()).unwrap();
    succeed(&mut talk(Agent::new(model.context_window(1400)).skills(skill))).await;
    let last = seen.lines().pop().unwrap();
    assert!(last.contains("So far.") && last.contains("question"), "{last}");
    assert_eq!(last.matches("Always rhyme.").count(), 40);
}

#[tokio::test]
async fn a_failed_summary_changes_nothing() {
    let down = || ModelError::new(ModelErrorKind::Provider, "the server is down");
    for (turns, still_fits) in [(14, true), (17, false)] {
        let script = Scripted::new().fail(down()).text("Fine.");
        let mut runner =
            going_on(Agent::new(Model::new(script.clone()).context_window(1000)), old_chat(turns));
        if still_fits {
            succeed(&mut runner).await;
            assert_eq!(script.requests()[1].messages().len(), 2 * turns + 1);
        } else {
            assert!(failure_of(&mut runner).await.message().contains("server is down"));
        }
        assert!(json!(runner.state().chat)["context"]["summary"].is_null());
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_has_finished_is_not_made_again_after_a_kill() {
    let store = Memory::new();
    let attach = |script: &Scripted| {
        going_on(Agent::new(Model::new(script.clone()).context_window(1000)), old_chat(14))
            .attach(store.clone(), "run")
    };
    let mut runner = attach(&Scripted::new().text("Summed up.").stall()).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(9), runner.run()).await.is_err());
    drop(runner);
    let script = Scripted::new().text("Fine.");
    succeed(&mut attach(&script).await.unwrap()).await;
    assert!(script.requests()[0].messages()[0].text().ends_with("Summed up."));
}

#[tokio::test]
async fn a_summary_shows_the_model_nothing_that_a_hook_hides() {
    struct Censor;
    #[jianmu::async_trait]
    impl ModelHook for Censor {
        async fn before(&self, prompt: &mut Prompt<'_>, _: &Ctx) -> Result<(), BoxError> {
            prompt
                .messages_mut()
                .retain(|it| !(it.role() == Role::User && it.text().starts_with("#3 ")));
            Ok(())
        }
    }
    let echo = echo();
    succeed(&mut going_on(Agent::new(echo.clone()).hook(Censor), old_chat(30))).await;
    let sent = format!("{:?}", echo.requests());
    assert!(sent.contains("#2 #4") && !sent.contains("#3 "));
}

#[tokio::test]
async fn a_chat_is_not_compacted_if_its_agent_trims_it_or_says_so() {
    let echo = echo();
    let model = Model::new(echo.clone()).context_window(WINDOW as u64);
    succeed(&mut going_on(
        Agent::new(model.clone()).context(|prompt, _| prompt.keep_last(5)),
        old_chat(99),
    ))
    .await;
    let failure =
        failure_of(&mut going_on(Agent::new(model).without_compaction(), old_chat(99))).await;
    assert_eq!(
        failure.downcast_ref::<ModelError>().unwrap().kind(),
        ModelErrorKind::ContextOverflow
    );
    assert_eq!(echo.requests().len(), 1);
}

/// A server that drops the oldest messages until the rest fit `window`, and says only how many tokens it has read.
async fn cutting_server(window: usize) -> Server {
    Server::intercepting(
        move |request| {
            let messages = request.body["messages"].as_array().unwrap();
            let size = |message: &Value| message["content"].as_str().unwrap().len() / 3 + 4;
            let sums = messages
                .iter()
                .rev()
                .scan(0, |sum, it| Some(*sum + size(it)).inspect(|new| *sum = *new));
            let read = Vec::from_iter(sums.take_while(|sum| *sum <= window));
            let text = if read.len() < messages.len() { "cut" } else { "whole" };
            let usage = server::usage(read.last().map_or(window, |sum| *sum) as u64, 1);
            Some(Response::chunks([
                server::delta(json!({ "content": text })),
                server::finish("stop"),
                usage,
            ]))
        },
        [],
    )
    .await
}

#[tokio::test]
async fn no_answer_comes_from_a_prompt_that_the_server_has_cut_in_silence() {
    for (window, turns_before, expected_cuts) in
        [(4096, 0, 1..2), (4096, 300, 1..9), (1 << 20, 0, 0..1)]
    {
        let server = cutting_server(window).await;
        let mut runner = going_on(Agent::new(server.model()), old_chat(turns_before));
        let mut events = runner.events();
        let mut cuts = 0;
        for turn in 0..70 {
            runner.state_mut().chat.push(Message::user(message(turn)));
            succeed(&mut runner).await;
            assert_eq!(runner.state().answer.as_deref(), Some("whole"), "turn {turn}");
            let events = std::iter::from_fn(|| events.try_recv());
            cuts += events
                .filter(|event| matches!(event.kind(), EventKind::ModelFailed { .. }))
                .count();
        }
        assert!(expected_cuts.contains(&cuts), "{cuts}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_responder_is_compacted_and_refuses_mail_that_cannot_fit() {
    let store = Memory::new();
    let agent = Agent::new(Model::new(echo()).context_window(WINDOW as u64 + 500));
    let swarm = Swarm::builder()
        .roles(SwarmRole::responder("r", agent).given_tools(&[]))
        .attach(store.clone(), "s")
        .start()
        .await
        .unwrap();
    let responder = swarm.spawn_with(Spawn::new("r", ()).id("r")).await.unwrap();
    for turn in 0..40 {
        swarm.request::<String>("r", message(turn)).await.unwrap();
    }
    let refusal = swarm.request::<String>("r", "long ".repeat(5000)).await.unwrap();
    assert!(refusal.starts_with("Refused: the message is too long"), "{refusal}");
    swarm.request::<String>("r", "hi").await.unwrap();
    let run = RunHandle::new(store, responder.run_id().unwrap());
    let Talk { chat } = run.state().await.unwrap();
    assert!(chat.messages().len() < 40);
    assert_eq!(chat.transcript(&run).await.unwrap().len(), 82);
}

#[tokio::test]
async fn ask_opens_its_agents_skills_and_has_none_of_its_tools() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("SKILL.md"),
        "---\nname: rhyme\ndescription: Rhymes.\n---\nAlways rhyme.",
    )
    .unwrap();
    let script =
        Scripted::new().call("open_skill", json!({ "name": "rhyme" })).text("Tea, for thee.");
    let refund = tools![super::approvals::refund(ledger = crate::durable::Ledger::default())];
    let agent = Agent::new(script.clone())
        .tools(refund)
        .skills(jianmu::skill::Skill::load(folder.path()).unwrap());
    let tree = tree! { <agent::Talk> jianmu::agent::ask(prompt = "Tea?", agent = agent) -> answer };
    let mut runner = Runner::new(tree, agent::Talk::default());
    succeed(&mut runner).await;
    assert_eq!(runner.state().answer.as_deref(), Some("Tea, for thee."));
    let last = script.requests().pop().unwrap();
    assert_eq!((last.tools().len(), last.messages()[2].text()), (1, "Always rhyme."));
}

#[tokio::test]
async fn a_low_limit_on_answers_leaves_room_for_a_summary() {
    let script = Scripted::new().text("Summed up.").text("Fine.");
    let agent = Agent::new(Model::new(script.clone()).context_window(1000));
    succeed(&mut going_on(
        agent.settings(jianmu::model::Settings::new().max_tokens(9)),
        old_chat(14),
    ))
    .await;
    let limits = Vec::from_iter(script.requests().iter().map(|it| it.settings().get_max_tokens()));
    assert_eq!(limits, [Some(200), Some(9)]);
}

#[tokio::test]
async fn only_the_messages_that_the_model_refuses_are_left_out_of_a_summary() {
    for (refused, facts) in [("#3 ", "#0 #1 #2 #4 #5 "), ("#", "are left out")] {
        let seen = crate::durable::Ledger::default();
        let log = seen.clone();
        let model = Model::from_fn(move |request| {
            let messages = request.messages();
            log.add(messages[0].text());
            let has_refused = messages.iter().any(|it| it.text().starts_with(refused));
            if is_summary(messages) && has_refused {
                return Err(ModelError::new(ModelErrorKind::Refused, "filtered"));
            }
            Echo::reply(*request).map(Reply::new)
        });
        let mut runner = going_on(Agent::new(model.context_window(1000)), old_chat(17));
        succeed(&mut runner).await;
        let summary = seen.lines().pop().unwrap();
        assert!(summary.contains(facts) && seen.lines().len() < 30, "{summary}");
        assert_eq!(runner.state().chat.messages().len(), 36);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_finds_and_reads_a_message_that_was_summarised_and_moved_to_the_store() {
    /// Does nothing.
    #[tool(read_only)]
    fn nothing() {}
    let model = Model::from_fn(|request| {
        let last = request.messages().last().unwrap();
        let call = |name: &str, arguments| {
            assert!(request.tools().iter().any(|tool| tool.name() == name));
            Message::assistant("").with_tool_calls(vec![ToolCall::new(name, arguments)])
        };
        Ok(Reply::new(match last.text() {
            "My code?" => call("search_chat", json!({ "words": "booking CODE" })),
            text if text.starts_with("0 (User") => call("recall_result", json!({ "result": 0 })),
            text if last.role() == Role::Tool => Message::assistant(text),
            _ => Message::assistant("Yes."),
        }))
    });
    let agent = Agent::new(model.context_window(1500)).tools(tools![nothing]);
    let worker = worker(Memory::new(), agent, OnMessage::Queue);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        ask(&chat, "The booking code is X7.").await;
        for turn in 0..30 {
            ask(&chat, &message(turn)).await;
        }
        assert!(chat.run().state::<Talk>().await.unwrap().chat.messages().len() < 60);
        ask(&chat, "My code?").await
    };
    assert_eq!(worker.run(talk).await, super::answered("The booking code is X7."));
}

#[tokio::test]
async fn another_attempt_at_an_answered_turn_keeps_the_users_message() {
    use jianmu::agent::respond;
    let seen = crate::durable::Ledger::default();
    let log = seen.clone();
    let model = Model::from_fn(move |request| {
        if is_summary(request.messages()) {
            return Ok(Reply::new(Message::assistant("So far.")));
        }
        log.add(format!("{:?}", request.messages()));
        Ok(Reply::new(Message::assistant(message(0).repeat(20))))
    });
    let agent = Agent::new(model.context_window(WINDOW as u64));
    let tree = tree! { <Talk> repeat(2) { respond(&mut chat, agent = agent) -> _ } };
    let mut runner = Runner::new(tree, Talk::default());
    runner.state_mut().chat.begin_turn(Message::user("Where is my parcel?"));
    succeed(&mut runner).await;
    let last = seen.lines().pop().unwrap();
    assert!(last.contains("So far.") && last.contains("Where is my parcel?"), "{last}");
    assert_eq!(runner.state().chat.said(), "Where is my parcel?");
}
