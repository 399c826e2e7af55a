//! Budgets in a store, and what a halted call costs.

use jianmu::agent::Budget;
use jianmu::model::{Message, Reply, Scripted, Usage};

use super::*;
use crate::agent::failure_of;

/// A run whose scripted model spends 100 tokens, under a budget that no earlier run has seen.
async fn spender(store: &Memory, run: &str, budget: &str) -> Runner<Order> {
    let model =
        Model::from_fn(|_| Ok(Reply::new(Message::assistant("ok")).with_usage(Usage::new(100, 0))));
    let agent = Agent::new(model).budget(Budget::new(budget).max_tokens(250));
    let tree = tree! { <Order> ask(prompt = "Hi", agent = agent) -> receipt };
    runner(tree).attach(store.clone(), run).await.unwrap()
}

#[tokio::test]
async fn a_budget_is_shared_by_its_name_across_runs_restarts_and_processes() {
    let (store, mut outcomes) = (Memory::new(), Vec::new());
    for (run, budget) in
        [("a", "all"), ("a", "all"), ("b", "all"), ("c", "all"), ("a", "all"), ("d", "al")]
    {
        let mut runner = spender(&store, run, budget).await;
        runner.restart();
        outcomes.push(matches!(runner.run().await, Ok(Outcome::Succeeded)));
    }
    assert_eq!(outcomes, [true, true, true, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_halted_call_is_charged_for_what_it_was_sent_and_had_streamed() {
    let (store, budget) = (Memory::new(), Budget::new("all").max_tokens(250));
    let script =
        (0..9).fold(Scripted::new().pace(SECOND), |script, _| script.text("word ".repeat(100)));
    let agent = Agent::new(script.clone()).budget(budget.clone());
    let tree = tree! { <Order> retry(9) { timeout(10 * SECOND) { ask(prompt = "x".repeat(400), agent = agent) -> _ } } };
    assert!(failure_of(&mut stored(tree, &store).await).await.message().contains("is spent"));
    assert_eq!(script.requests().len(), 3);
    assert!((310..400).contains(&budget.tokens_used()), "{}", budget.tokens_used());
    let failure = failure_of(&mut spender(&store, "next", "all").await).await;
    assert!(failure.message().contains(&format!("{} of 250", budget.tokens_used())), "{failure}");
}

/// An agent whose replies take minutes, with a budget as a new process would make it.
fn slow_agent(script: &Scripted) -> Agent {
    Agent::new(script.clone()).budget(Budget::new("all").max_tokens(250))
}

fn slow_script() -> Scripted {
    (0..9).fold(Scripted::new().pace(SECOND), |script, _| script.text("word ".repeat(100)))
}

/// Kills the run in the middle of each model call, until the budget is spent. Gives how often that was.
async fn kills_until_spent(tree: impl Fn() -> BoxNode<Order>) -> usize {
    let store = Memory::new();
    for kills in 0..9 {
        let mut runner = stored(tree(), &store).await;
        if let Ok(outcome) = tokio::time::timeout(10 * SECOND, runner.run()).await {
            assert!(format!("{outcome:?}").contains("pent"), "{outcome:?}");
            return kills;
        }
    }
    panic!("the budget is never spent");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_under_way_at_a_kill_is_charged_on_the_resume() {
    let script = slow_script();
    let asking = || {
        tree! { <Order> ask(prompt = "x".repeat(400), agent = slow_agent(&script)) -> _ }.boxed()
    };
    assert_eq!(kills_until_spent(asking).await, 3);

    let script = slow_script();
    let reacting = || {
        tree! { <Order> react(&mut chat, prompt = "x".repeat(400), agent = slow_agent(&script)) -> _ }
            .boxed()
    };
    assert_eq!(kills_until_spent(reacting).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_in_an_agent_that_is_a_tool_spends_the_budget() {
    let script = slow_script();
    let calling = || {
        let tools = slow_agent(&script).into_tool("writer", "Writes.");
        let arguments = serde_json::json!({ "task": "x".repeat(400) });
        tree! { <Order> jianmu::tool::call_tool(tools = tools, name = "writer", arguments = arguments) -> _ }
            .boxed()
    };
    assert_eq!(kills_until_spent(calling).await, 3);
}

/// Waits for the host.
#[tool(approval)]
fn approve() {}

/// The tokens and the commits of a turn with two model calls, and a resume between the two.
async fn cost_of_turn(budget: impl Fn() -> Option<Budget>) -> (u64, u64) {
    let store = Memory::new();
    let script = Scripted::new().pace(SECOND).call("approve", serde_json::json!({})).text("Done.");
    let attach = async |budget: Option<Budget>| {
        let agent = budget.into_iter().fold(Agent::new(script.clone()), Agent::budget);
        let agent = agent.tools(tools![approve]);
        stored(tree! { <Order> react(&mut chat, prompt = "Go.", agent = agent) -> _ }, &store).await
    };
    let request = request_of(&mut attach(budget()).await, RequestKind::Approval).await;
    store.resolve("run", request.id(), Answer::Approve).await.unwrap();
    let budget = budget();
    let mut runner = attach(budget.clone()).await;
    crate::agent::succeed(&mut runner).await;
    let reported = runner.state().chat.usage().total();
    let commits = store.run("run").await.unwrap().unwrap().step;
    (budget.map_or(0, |budget| budget.tokens_used() - reported), commits)
}

#[tokio::test(start_paused = true)]
async fn a_resume_between_calls_is_charged_nothing_and_a_budget_adds_no_commit() {
    let with_budget = cost_of_turn(|| Some(Budget::new("all").max_tokens(9999))).await;
    assert_eq!(with_budget, cost_of_turn(|| None).await);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_tool_call_that_runs_again_counts_once() {
    let (bank, budget) = (Bank::default(), Budget::new("calls").max_tool_calls(1));
    let tree = tree! { <Order> retry(2) { timeout(SECOND) { pay(who = "ann", bank = bank.clone(), delay = SECOND * 9) -> _ } } };
    let mut runner = runner(tree).extension(budget.clone());
    settle(&mut runner, Answer::Approve).await;
    assert!(matches!(runner.run().await.unwrap(), Outcome::Succeeded));
    assert_eq!(budget.tool_calls_used(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_commit_counts_each_tool_call_once() {
    for commit in 2..=7 {
        let (bank, store) = (Bank::default(), Memory::new());
        store.fail_commit(commit);
        let (outcome, budget) = 'process: loop {
            let budget = Budget::new("calls").max_tool_calls(3);
            let tree = tree! { <Order> sequence {
                parallel {
                    pay(who = "ann", bank = bank.clone(), delay = NOW) -> _,
                    timeout(SECOND) { pay(who = "bob", bank = bank.clone(), delay = NOW) -> _ },
                },
                pay(who = "cat", bank = bank.clone(), delay = NOW) -> _,
                pay(who = "dan", bank = bank.clone(), delay = NOW) -> _,
            } };
            let mut runner =
                runner(tree).extension(budget.clone()).attach(store.clone(), "run").await.unwrap();
            while let Ok(outcome) = runner.run().await {
                let Outcome::Suspended(requests) = outcome else {
                    break 'process (outcome, budget);
                };
                runner.resolve(requests[0].id(), happened()).await.unwrap();
            }
        };
        let Outcome::Failed(failure) = outcome else { panic!("{outcome:?}") };
        assert!(failure.message().ends_with("3 of 3 tool calls"), "{failure}");
        assert_eq!((bank.done().len(), budget.tool_calls_used()), (3, 3), "commit {commit}");
    }
}

#[tokio::test]
async fn a_finished_run_leaves_only_the_budgets_total_in_the_store() {
    let store = Memory::new();
    let tree =
        tree! { <Order> repeat(3) { pay(who = "ann", bank = Bank::default(), delay = NOW) -> _ } };
    let runner = runner(tree).extension(Budget::new("calls"));
    crate::agent::succeed(&mut runner.attach(store.clone(), "run").await.unwrap()).await;
    let [(key, _)] = store.records("").await.unwrap().try_into().unwrap();
    assert_eq!(key, r#"budget/"calls""#);
}

#[tokio::test]
async fn a_spent_budget_refuses_no_undo() {
    let (bank, budget) = (Bank::default(), Budget::new("calls").max_tool_calls(1));
    let tree = tree! { <Order> saga {
        pay(who = "ann", bank = bank.clone(), delay = NOW) -> _ undo { pay(who = "refund", bank = bank.clone(), delay = NOW) -> _ },
        pay(who = "bob", bank = bank.clone(), delay = NOW) -> _,
    } };
    failure_of(&mut runner(tree).extension(budget.clone())).await;
    assert_eq!((bank.done().join(", "), budget.tool_calls_used()), ("ann, refund".to_owned(), 2));
}

#[tokio::test(start_paused = true)]
async fn a_journaled_tool_that_is_halted_on_the_last_call_of_a_budget_finishes() {
    /// Charges, and ships.
    #[tool(journaled)]
    async fn sell(#[bind] bank: &Bank, cx: &Ctx) -> Result<String, StepError> {
        cx.step("charge", |key| bank.act("charge", key, SECOND * 9)).idempotent().await?;
        cx.step("ship", |key| bank.act("ship", key, NOW)).await
    }
    let (bank, budget) = (Bank::default(), Budget::new("all").max_tool_calls(1));
    let tree =
        tree! { <Order> retry(2) { timeout(SECOND) { sell(bank = bank.clone()) -> receipt } } };
    crate::agent::succeed(&mut runner(tree).extension(budget.clone())).await;
    assert_eq!(
        (bank.done().join(", "), budget.tool_calls_used()),
        ("charge, charge, ship".to_owned(), 1)
    );
}
