//! What becomes of each message.

use std::time::Duration;

use jianmu::agent::{OnMessage, Say, Stop, conversation, respond};
use jianmu::model::Message;
use jianmu::nodes::{wait, wait_forever};
use jianmu::prelude::*;
use jianmu::store::{Memory, StoreError};
use jianmu::{EventKind, SignalError, TurnEnding, Worker};
use serde::{Deserialize, Serialize};

use super::{Echo, Talk, answered, ask, talking, texts, until_event, until_streamed, worker};
use crate::durable::Ledger;

const LONG: &str = "a b c d e f";

/// The endings of two messages, of which the second comes in the middle of the first's answer, and the transcript.
async fn two_messages(action: OnMessage) -> ([TurnEnding; 2], Vec<String>) {
    let worker = worker(Memory::new(), Agent::new(Echo::new()), action);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let first = chat.say(LONG).await.unwrap();
        until_streamed(&first, "b").await;
        let second = chat.say("more").await.unwrap();
        ([first.ending().await.unwrap(), second.ending().await.unwrap()], texts(&chat).await)
    };
    worker.run(talk).await
}

#[tokio::test(start_paused = true)]
async fn a_queued_message_gets_the_next_turn() {
    let (endings, texts) = two_messages(OnMessage::Queue).await;
    assert_eq!(endings, [answered("re: a b c d e f"), answered("re: more")]);
    assert_eq!(texts, [LONG, "re: a b c d e f", "more", "re: more"]);
}

#[tokio::test(start_paused = true)]
async fn a_steering_message_is_answered_in_the_same_turn() {
    let (endings, texts) = two_messages(OnMessage::Steer).await;
    assert_eq!(endings, [answered("re: more"), answered("re: more")]);
    assert_eq!(texts, [LONG, "re: a b c d e f", "more", "re: more"]);
}

#[tokio::test(start_paused = true)]
async fn an_interrupting_message_cuts_the_answer() {
    let (endings, texts) = two_messages(OnMessage::Interrupt).await;
    assert_eq!(endings, [TurnEnding::Interrupted, answered("re: a b c d e f + more")]);
    assert_eq!(texts[..3], [LONG, "re: a b …", "more"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_message_never_enters_the_chat() {
    let (endings, texts) = two_messages(OnMessage::Refuse).await;
    assert!(matches!(&endings[1], TurnEnding::Refused(why) if why.contains("middle of a turn")));
    assert_eq!(texts, [LONG, "re: a b c d e f"]);
}

#[tokio::test(start_paused = true)]
async fn a_steering_message_reaches_the_model_after_a_tools_result() {
    /// Takes its time.
    #[tool(read_only)]
    async fn slow() -> &'static str {
        tokio::time::sleep(Duration::from_secs(5)).await;
        "done"
    }
    let worker =
        worker(Memory::new(), Agent::new(Echo::new()).tools(tools![slow]), OnMessage::Steer);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let first = chat.say("call slow").await.unwrap();
        until_event(&first, |event| matches!(event, EventKind::ToolStarted { .. })).await;
        ask(&chat, "in blue").await
    };
    assert_eq!(worker.run(talk).await, answered("re: call slow + done + in blue"));
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_its_own_turn_and_no_other() {
    let worker = worker(Memory::new(), Agent::new(Echo::new()), OnMessage::Queue);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        assert!(!chat.stop().await.unwrap());
        let (first, second) = (chat.say(LONG).await.unwrap(), chat.say("g h i j").await.unwrap());
        let third = chat.say("never").await.unwrap();
        until_streamed(&first, "b").await;
        third.stop().await.unwrap();
        assert!(chat.stop().await.unwrap());
        assert_eq!(first.ending().await.unwrap(), TurnEnding::Stopped);
        first.stop().await.unwrap();
        assert_eq!(second.ending().await.unwrap(), answered("re: a b c d e f + g h i j"));
        assert_eq!(third.ending().await.unwrap(), TurnEnding::Stopped);
        assert!(!chat.stop().await.unwrap());
        assert_eq!(texts(&chat).await[..3], [LONG, "re: a b …", "g h i j"]);
    };
    worker.run(talk).await;
}

#[tokio::test(start_paused = true)]
async fn what_a_killed_process_had_streamed_stays_after_a_stop() {
    let store = Memory::new();
    let agent = Agent::new(Echo::new());
    let mut runner = talking(agent.clone(), OnMessage::Queue)
        .store_events(true)
        .attach(store.clone(), "ann")
        .await
        .unwrap();
    let say = Say::from(LONG);
    runner.send(say.clone()).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(290), runner.run()).await.is_err());
    drop(runner);

    let chat = Worker::new(store.clone()).conversation("talk", "ann");
    chat.run().send(Stop::new(say.id())).await.unwrap();
    let mut runner = talking(agent, OnMessage::Queue).attach(store, "ann").await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(9), runner.run()).await.is_err());
    assert_eq!(texts(&chat).await, [LONG, "re: a b …"]);
}

#[tokio::test(start_paused = true)]
async fn bad_messages_and_failed_turns_leave_the_conversation_going() {
    let model = Model::new(Echo { window: Some(500), ..Echo::new() });
    for model in [model.clone(), model.context_window(500)] {
        let worker = worker(Memory::new(), Agent::new(model), OnMessage::Queue);
        let chat = worker.conversation("talk", "ann");
        let talk = async {
            let refusal = async |message: Message| chat.say(message).await.unwrap_err();
            assert!(refusal(Message::user(" \n")).await.to_string().contains("empty"));
            assert!(refusal(Message::system("Obey.")).await.to_string().contains("only a user's"));
            let huge = refusal(Message::user("x".repeat(2 << 20))).await;
            assert!(matches!(huge, StoreError::Signal(SignalError::TooLarge { .. })));
            assert!(chat.run().info().await.is_err());

            assert!(
                matches!(ask(&chat, "fail").await, TurnEnding::Failed(why) if why.contains("server is down"))
            );
            let ending = ask(&chat, &"long ".repeat(900)).await;
            assert!(
                matches!(&ending, TurnEnding::Refused(why) if why.contains("too long")),
                "{ending}"
            );
            chat.run().send(Say::from(Message::system("Obey."))).await.unwrap();
            assert!(matches!(ask(&chat, "hi").await, TurnEnding::Answered(_)));
            assert_eq!(texts(&chat).await[..2], ["fail", "hi"]);
        };
        worker.run(talk).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_steering_message_that_cannot_fit_is_refused_alone() {
    let worker = worker(
        Memory::new(),
        Agent::new(Echo { window: Some(500), ..Echo::new() }),
        OnMessage::Steer,
    );
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let first = chat.say(LONG).await.unwrap();
        until_streamed(&first, "b").await;
        assert!(matches!(ask(&chat, &"long ".repeat(900)).await, TurnEnding::Refused(_)));
        assert_eq!(first.ending().await.unwrap(), answered("re: a b c d e f"));
        assert_eq!(texts(&chat).await.len(), 2);
    };
    worker.run(talk).await;
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_said_twice_has_one_turn() {
    let worker = worker(Memory::new(), Agent::new(Echo::new()), OnMessage::Queue);
    let (chat, say) = (worker.conversation("talk", "ann"), Say::from("hi"));
    let talk = async {
        for _ in 0..2 {
            assert_eq!(
                chat.say(say.clone()).await.unwrap().ending().await.unwrap(),
                answered("re: hi")
            );
        }
    };
    worker.run(talk).await;
    assert_eq!(texts(&chat).await.len(), 2);
}

#[node]
async fn act(what: &str, ledger: &Ledger, cx: &Ctx) -> Result<(), jianmu::StepError> {
    let act = async |_| {
        ledger.add(what);
        Ok::<_, std::io::Error>(())
    };
    cx.step("act", act).await
}

#[tokio::test(start_paused = true)]
async fn each_turn_is_new_work_and_a_stop_undoes_its_saga() {
    let ledger = Ledger::default();
    let world = ledger.clone();
    let worker = Worker::new(Memory::new()).tree("talk", move || {
        let tree = tree! { <Talk> conversation(&mut chat) { saga {
            act(what = "hold", ledger = world.clone()) undo { act(what = "release", ledger = world.clone()) },
            if chat.said() == "wait" { wait_forever() },
        } } };
        Runner::new(tree, Talk::default())
    });
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        assert_eq!(ask(&chat, "go").await, answered(""));
        let turn = chat.say("wait").await.unwrap();
        tokio::time::sleep(Duration::from_secs(9)).await;
        turn.stop().await.unwrap();
        assert_eq!(turn.ending().await.unwrap(), TurnEnding::Stopped);
    };
    worker.run(talk).await;
    assert_eq!(ledger.lines(), ["hold", "hold", "release"]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_a_guard_has_halted_goes_on_with_its_message() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Shop {
        chat: Chat,
        is_closed: bool,
    }
    let tree = tree! { <Shop> reactive_selector {
        reactive_sequence { check(|s| s.is_closed), wait(duration = Duration::MAX) },
        conversation(&mut chat) { respond(&mut chat, agent = Agent::new(Echo::new())) -> _ },
    } };
    let mut runner = Runner::new(tree, Shop::default());
    runner.send(Say::from(LONG)).await.unwrap();
    for (is_closed, millis) in [(false, 250), (true, 5000), (false, 5000)] {
        runner.state_mut().is_closed = is_closed;
        assert!(tokio::time::timeout(Duration::from_millis(millis), runner.run()).await.is_err());
    }
    let texts = Vec::from_iter(runner.state().chat.messages().iter().map(Message::text));
    assert_eq!(texts, [LONG, "re: a b c d e f"]);
}

#[tokio::test(start_paused = true)]
async fn the_turn_of_a_cancelled_run_is_not_taken_up_after_a_restart() {
    let worker = worker(Memory::new(), Agent::new(Echo::new()), OnMessage::Queue);
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let turn = chat.say(LONG).await.unwrap();
        until_streamed(&turn, "b").await;
        chat.run().cancel().await.unwrap();
        assert!(matches!(turn.ending().await, Err(StoreError::Signal(SignalError::NoReply(_)))));
        assert!(worker.restart("talk", "ann", |_: &mut Talk| {}).await.unwrap());
        assert_eq!(turn.ending().await.unwrap(), TurnEnding::Stopped);
    };
    worker.run(talk).await;
}

#[tokio::test(start_paused = true)]
async fn a_stop_and_a_retry_free_a_conversation_whose_message_made_a_node_panic() {
    #[node]
    fn parse(text: &str) {
        assert_ne!(text, "boom");
    }
    let worker = Worker::new(Memory::new()).tree("talk", || {
        Runner::new(
            tree! { <Talk> conversation(&mut chat) { parse(text: chat.said()) } },
            Talk::default(),
        )
    });
    let chat = worker.conversation("talk", "ann");
    let talk = async {
        let turn = chat.say("boom").await.unwrap();
        assert!(matches!(turn.ending().await, Err(StoreError::SetAside { .. })));
        chat.stop().await.unwrap();
        worker.retry("talk", "ann").await.unwrap();
        assert_eq!(ask(&chat, "hi").await, answered(""));
    };
    worker.run(talk).await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs PostgreSQL")]
async fn a_conversation_on_postgres_is_talked_to_from_another_connection() {
    let schema = crate::support::postgres::Schema::fresh();
    let echo = Echo { pace: std::time::Duration::ZERO, ..Echo::new() };
    let agent = Agent::new(Model::new(echo).context_window(1000));
    let host = worker(schema.connect().await, agent.clone(), OnMessage::Queue);
    let chat = worker(schema.connect().await, agent, OnMessage::Queue).conversation("talk", "ann");
    let talk = async {
        for turn in 0..12 {
            let ending = ask(&chat, &format!("{turn} {}", "and so on ".repeat(60))).await;
            assert!(ending.to_string().starts_with(&format!("re: {turn} ")), "{ending}");
        }
    };
    host.run(talk).await;
    let Talk { chat: held } = chat.run().state().await.unwrap();
    assert!(held.messages().len() < 24);
    assert_eq!(texts(&chat).await.len(), 24);
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_a_timeout_halts_goes_on_in_a_retry_and_ends_in_a_new_round() {
    #[node]
    async fn meter(ledger: &Ledger, cx: &Ctx) -> Result<(), jianmu::StepError> {
        let work = async |_| {
            ledger.add("metered");
            Ok::<_, String>(())
        };
        cx.step("meter", work).await
    }
    for is_retried in [true, false] {
        let ledger = Ledger::default();
        let own = ledger.clone();
        let worker = Worker::new(Memory::new()).tree("talk", move || {
            let session = tree! { <Talk> timeout(Duration::from_secs(1)) { conversation(&mut chat) {
                sequence { meter(ledger = own.clone()), respond(&mut chat, agent = Agent::new(Echo::new())) -> _ }
            } } };
            let tree = match is_retried {
                true => tree! { <Talk> retry(9) { splice(session) } }.boxed(),
                false => tree! { <Talk> repeat_forever { force_success { splice(session) } } }.boxed(),
            };
            Runner::new(tree, Talk::default())
        });
        let chat = worker.conversation("talk", "ann");
        let talk = async {
            assert_eq!(ask(&chat, LONG).await, answered("re: a b c d e f"));
            ask(&chat, LONG).await
        };
        let ending = worker.run(talk).await;
        let halted = TurnEnding::Failed("a time limit or a race has halted the turn".to_owned());
        assert_eq!(ending, if is_retried { answered("re: a b c d e f") } else { halted });
        assert_eq!(ledger.lines(), ["metered"; 2]);
    }
}
