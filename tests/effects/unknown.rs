//! Effects that are interrupted: their requests, and what those hold up.

use jianmu::Worker;
use jianmu::model::Scripted;
use jianmu::nodes::wait;
use jianmu::store::RunStatus;
use jianmu::tool::{ToolHook, ToolPolicy};
use serde_json::json;

use super::*;
use crate::agent::{failure_of, succeed, tool_results};

const LONG: Duration = Duration::from_secs(9);

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_timeout_waits_for_the_host_for_as_long_as_that_takes() {
    for (answer, charges, receipt) in
        [(happened(), 1, "found"), (Answer::Approve, 2, "receipt for ann")]
    {
        let bank = Bank::default();
        let mut runner = runner(tree! { <Order>
            retry(3) { timeout(SECOND) { charge(bank = bank.clone(), who = "ann", delay = LONG) -> receipt } }
        });
        let mut events = runner.events();
        let request = request_of(&mut runner, RequestKind::UnknownOutcome).await;
        assert_eq!((request.path(), runner.next_timer()), ("retry/timeout/charge", None));
        sleep(LONG).await;
        assert_eq!(settle(&mut runner, answer).await, request);
        succeed(&mut runner).await;
        assert_eq!(bank.keys(), [request.idempotency_key().to_owned()].into());
        assert_eq!(
            (bank.done().len(), runner.state().receipt.as_deref()),
            (charges, Some(receipt))
        );
        assert_eq!(count(&mut events, |kind| matches!(kind, EventKind::Requested { .. })), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_outlasts_a_cancel_a_restart_and_its_owner() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || tree! { <Order> pay(who = "ann", bank = bank.clone(), delay = LONG) -> receipt };
    let mut runner = stored(tree(), &store).await;
    let (handle, mut events) = (runner.handle(), runner.events());
    tokio::spawn(async move {
        sleep(SECOND).await;
        handle.cancel();
    });
    assert!(matches!(runner.run().await, Ok(Outcome::Cancelled)));
    assert_eq!(count(&mut events, |kind| matches!(kind, EventKind::Requested { .. })), 1);
    let [request] = store.requests("run").await.unwrap().try_into().unwrap();
    assert_eq!((request.name(), request.details()), ("pay", &json!({ "who": "ann" })));
    drop(runner);

    let mut runner = stored(tree(), &store).await;
    runner.restart();
    assert_eq!(settle(&mut runner, happened()).await, request);
    assert_eq!(bank.done().len(), 1);
    succeed(&mut runner).await;
    assert_eq!((bank.keys().len(), runner.requests().len()), (2, 0), "the new run is new work");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_a_guard_ends_on_its_resume_still_asks() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || {
        tree! { <Order>
            reactive_sequence { check(|s| !s.is_held), charge(bank = bank.clone(), who = "ann", delay = LONG) -> _ }
        }
    };
    crash_after(SECOND, stored(tree(), &store).await).await;
    let mut runner = stored(tree(), &store).await;
    runner.state_mut().is_held = true;
    failure_of(&mut runner).await;
    let [request] = store.requests("run").await.unwrap().try_into().unwrap();
    assert_eq!(request.to_string(), "did charge happen?");
    store.resolve("run", request.id(), happened()).await.unwrap();
    assert_eq!(store.requests("run").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn it_holds_up_the_same_name_and_input_anywhere_and_nothing_else() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        sequence {
            force_success { timeout(SECOND) { pay(who = "ann", bank = bank.clone(), delay = LONG) -> _ } },
            pay(who = "bob", bank = bank.clone(), delay = NOW) -> _,
            charge(bank = bank.clone(), who = "cy", delay = NOW) -> _,
            pay(who = "ann", bank = bank.clone(), delay = NOW) -> receipt,
        }
    });
    settle(&mut runner, happened()).await;
    assert_eq!(bank.done(), ["ann", "bob", "cy"]);
    succeed(&mut runner).await;
    assert_eq!(bank.keys().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn one_items_unknown_outcome_does_not_hold_up_another_item() {
    #[subtree]
    fn bill(bank: &Bank, who: &str) -> String {
        tree! { timeout(SECOND) { charge(bank, who, delay = LONG) -> return } }
    }
    let bank = Bank::default();
    let mut runner = runner(
        tree! { <Order> for_each(who in customers, skip_failed) { bill(bank = bank.clone(), who) } -> receipts },
    );
    request_of(&mut runner, RequestKind::UnknownOutcome).await;
    assert_eq!(bank.done(), ["ann", "bob"]);
}

#[node]
fn rename(receipt: &mut Option<String>) {
    receipt.get_or_insert_default().push('x');
}

#[tokio::test(start_paused = true)]
async fn it_holds_up_another_attempt_at_the_step_whatever_its_arguments() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        retry(2) { sequence {
            rename(&mut receipt),
            has(receipt),
            timeout(SECOND) { pay(who: receipt, bank = bank.clone(), delay = LONG) -> _ },
        } }
    });
    request_of(&mut runner, RequestKind::UnknownOutcome).await;
    assert_eq!(bank.done(), ["x"]);
}

fn insistent(bank: &Bank) -> Agent {
    let call = json!({ "who": "ann" });
    let script = Scripted::new().call("pay", call.clone()).call("pay", call).text("Paid.");
    Agent::new(script).tools(tools![pay(bank = bank.clone(), delay = LONG)])
}

#[tokio::test(start_paused = true)]
async fn a_model_that_calls_again_after_a_timeout_waits_and_gets_the_hosts_answer() {
    let by_node = |agent| {
        tree! { <Order> retry(2) { timeout(SECOND) { react(&mut chat, prompt = "Pay.", agent = agent) -> _ } } }.boxed()
    };
    let by_policy = |agent: Agent| {
        let agent = agent.tool_policy(ToolPolicy::new().timeout(SECOND));
        tree! { <Order> react(&mut chat, prompt = "Pay.", agent = agent) -> _ }.boxed()
    };
    for tree in [by_node, by_policy] {
        for (answer, charges, words) in
            [(happened(), 1, "found\n(This is the result"), (Answer::Approve, 2, "receipt")]
        {
            let bank = Bank::default();
            let mut runner = stored(tree(insistent(&bank)), &Memory::new()).await;
            settle(&mut runner, answer).await;
            succeed(&mut runner).await;
            assert_eq!((bank.done().len(), bank.keys().len()), (charges, 1));
            assert!(tool_results(&runner.state().chat)[1].starts_with(words));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_comes_between_two_turns_reaches_the_models_next_call() {
    let bank = Bank::default();
    let mut runner = runner(
        tree! { <Order> timeout(SECOND) { react(&mut chat, prompt = "Pay.", agent = insistent(&bank)) -> _ } },
    );
    failure_of(&mut runner).await;
    runner.resolve(runner.requests()[0].id(), happened()).await.unwrap();
    runner.restart();
    succeed(&mut runner).await;
    assert_eq!(bank.done().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_models_call_that_the_host_gives_up_after_a_crash_does_not_run() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || {
        let model = crate::agent::calls_then_reports(vec![("pay", json!({ "who": "ann" }))]);
        let agent = Agent::new(model).tools(tools![pay(bank = bank.clone(), delay = LONG)]);
        tree! { <Order> react(&mut chat, prompt = "Pay.", agent = agent) -> receipt }
    };
    crash_after(SECOND, stored(tree(), &store).await).await;
    let request = request_of(&mut stored(tree(), &store).await, RequestKind::UnknownOutcome).await;
    store.resolve("run", request.id(), Answer::Deny("leave it".into())).await.unwrap();
    let mut runner = stored(tree(), &store).await;
    succeed(&mut runner).await;
    assert_eq!(
        runner.state().receipt.as_deref(),
        Some("Error: the host denied this call: leave it")
    );
    assert_eq!(bank.done().len(), 1);
}

#[tokio::test]
async fn a_models_finished_calls_are_each_their_own_work() {
    let bank = Bank::default();
    bank.act("opened", String::new(), NOW).await.unwrap();
    succeed(&mut runner(
        tree! { <Order> react(&mut chat, prompt = "Pay.", agent = insistent(&bank)) -> _ },
    ))
    .await;
    assert_eq!(bank.keys().len(), 3);
}

/// Pays, and then asks.
#[tool]
async fn pay_then_ask(#[bind] bank: &Bank, cx: &Ctx) -> Result<String, BoxError> {
    bank.act("ann", cx.idempotency_key(), NOW).await?;
    Ok(cx.question("mail", "Mail a receipt?").await?)
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_pays_and_then_asks_pays_once_on_a_worker_and_takes_no_other_runs_place() {
    let (bank, store) = (Bank::default(), Memory::new());
    let in_tree = bank.clone();
    let worker = Worker::new(store.clone()).concurrency(1);
    let worker = worker.tree("pay", move || {
        runner(tree! { <Order> pay_then_ask(bank = in_tree.clone()) -> receipt })
    });
    let host = async {
        for run in ["a", "b"] {
            worker.submit("pay", run, Order::default()).await.unwrap();
        }
        sleep(LONG).await;
        for run in ["b", "a"] {
            let [request] = store.requests(run).await.unwrap().try_into().unwrap();
            store.resolve(run, request.id(), Answer::Value("no".into())).await.unwrap();
            assert_eq!(worker.join(run).await.unwrap().status, RunStatus::Succeeded);
        }
    };
    worker.run(host).await;
    assert_eq!(bank.done().len(), 2);
}

#[tokio::test]
async fn a_tool_that_paid_and_then_asked_is_put_to_the_host_after_a_restart() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = || tree! { <Order> pay_then_ask(bank = bank.clone()) -> receipt };
    let question = request_of(&mut stored(tree(), &store).await, RequestKind::Question).await;
    store.resolve("run", question.id(), Answer::Value("no".into())).await.unwrap();
    let mut runner = stored(tree(), &store).await;
    settle(&mut runner, happened()).await;
    succeed(&mut runner).await;
    assert_eq!(bank.done().len(), 1);
}

/// Pays, and then panics.
#[tool]
async fn pay_then_panic(#[bind] bank: &Bank) -> String {
    bank.act("ann", String::new(), NOW).await.unwrap();
    panic!("a bad reply")
}

#[tokio::test]
async fn a_tool_that_panics_is_not_retried_and_is_put_to_the_host() {
    let bank = Bank::default();
    let mut runner =
        runner(tree! { <Order> retry(3) { pay_then_panic(bank = bank.clone()) -> _ } });
    assert!(failure_of(&mut runner).await.message().contains("panicked"));
    assert_eq!((bank.done().len(), runner.requests()[0].kind()), (1, RequestKind::UnknownOutcome));
}

struct Broken;

#[jianmu::async_trait]
impl ToolHook for Broken {
    async fn after(
        &self,
        _: &jianmu::model::ToolCall,
        _: &mut String,
        _: &Ctx,
    ) -> Result<(), BoxError> {
        Err("the filter is down".into())
    }
}

#[tokio::test]
async fn a_tool_whose_result_a_hook_withheld_does_not_count_as_failed() {
    let bank = Bank::default();
    let tree = tree! { <Order>
        retry(2) { sequence { force_success { pay(who = "ann", bank = bank.clone(), delay = NOW) -> _ }, fail() } }
    };
    let mut runner = runner(tree).extension(ToolPolicy::new().hook(Broken));
    assert!(settle(&mut runner, happened()).await.note().contains("withheld"));
    assert_eq!(bank.done().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_the_host_gave_up_is_not_tried_again_when_a_guard_returns() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        retry(3) { sequence {
            force_success { timeout(SECOND) { charge(bank = bank.clone(), who = "ann", delay = LONG) -> _ } },
            wait(duration = SECOND),
            fail(),
        } }
    });
    settle(&mut runner, Answer::Deny("nobody knows".into())).await;
    failure_of(&mut runner).await;
    assert_eq!(bank.done().len(), 1);
}

#[node]
async fn charge_and_lose_the_reply(bank: &Bank, cx: &Ctx) -> Result<String, StepError> {
    cx.step("charge", |key| async {
        bank.act("ann", key, NOW).await?;
        Err::<_, BoxError>(jianmu::MayHaveActed::new("connection reset").into())
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn an_error_that_may_have_acted_is_put_to_the_host() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree =
        || tree! { <Order> retry(3) { charge_and_lose_the_reply(bank = bank.clone()) -> receipt } };
    request_of(&mut stored(tree(), &store).await, RequestKind::UnknownOutcome).await;
    let mut runner = stored(tree(), &store).await;
    settle(&mut runner, happened()).await;
    succeed(&mut runner).await;
    assert_eq!((bank.done().len(), runner.state().receipt.as_deref()), (1, Some("found")));
}

#[tokio::test(start_paused = true)]
async fn the_hosts_answer_about_a_models_call_is_kept_however_many_come_after_it() {
    /// Pays, and never replies.
    #[tool]
    async fn hang(number: u32, #[bind] bank: &Bank) {
        bank.0.lock().unwrap().push((number.to_string(), String::new()));
        std::future::pending().await
    }
    let bank = Bank::default();
    let numbers = (0..70).chain([0]);
    let script = numbers.fold(Scripted::new(), |script, number| {
        script.call("hang", json!({ "number": number })).text("Done.")
    });
    let agent = Agent::new(script)
        .tools(tools![hang(bank = bank.clone())])
        .tool_policy(ToolPolicy::new().timeout(SECOND));
    let mut runner =
        runner(tree! { <Order> react(&mut chat, prompt = "Pay.", agent = agent) -> _ });
    for _ in 0..71 {
        succeed(&mut runner).await;
        for request in runner.requests() {
            runner.resolve(request.id(), happened()).await.unwrap();
        }
    }
    assert_eq!(bank.done().len(), 70);
}

#[tokio::test(start_paused = true)]
async fn a_request_shows_the_key_of_its_step() {
    #[node]
    async fn pay_invoice(cx: &Ctx) -> Result<(), jianmu::StepError> {
        cx.step("pay", |_| std::future::pending::<std::io::Result<()>>()).key("A-7").await
    }
    let store = Memory::new();
    let tree = || tree! { <Order> pay_invoice() };
    crash_after(SECOND, stored(tree(), &store).await).await;
    let request = request_of(&mut stored(tree(), &store).await, RequestKind::UnknownOutcome).await;
    assert_eq!(request.to_string(), r#"did pay "A-7" happen?"#);
}
