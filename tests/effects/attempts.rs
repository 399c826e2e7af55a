//! What is another attempt at the same work, and what is new work.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};

use jianmu::model::Scripted;
use jianmu::nodes::{wait, wait_forever};
use jianmu::tool::call_tool;
use jianmu::{NodeId, NodeInfo, Outline, Tick};
use serde_json::json;

use super::*;
use crate::agent::{failure_of, succeed};

#[tokio::test]
async fn a_retry_uses_the_result_of_a_step_or_a_tool_that_succeeded_and_says_so() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        retry(3) { sequence {
            charge(bank = bank.clone(), who = "ann", delay = NOW) -> receipt,
            pay(who = "bob", bank = bank.clone(), delay = NOW) -> _,
            fail(),
        } }
    });
    let mut events = runner.events();
    let failure = failure_of(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "bob"]);
    assert_eq!(count(&mut events, |kind| matches!(kind, EventKind::ResultReused { .. })), 4);
    assert_eq!(failure.path(), "retry/sequence/fail");
    for words in ["no carrier", "`charge`", "`read_only`", "`idempotent`", "retry(n, afresh)"] {
        assert!(failure.message().contains(words), "{failure}");
    }

    failure_of(&mut runner).await;
    assert_eq!((bank.done().len(), bank.keys().len()), (4, 4), "the next run is new work");
}

#[node]
async fn lose_reply(bank: &Bank, is_idempotent: bool, cx: &Ctx) -> Result<String, StepError> {
    let step =
        cx.step("charge", async |key| bank.act("try", key, NOW).await.and(Err("reset".into())));
    if is_idempotent { step.idempotent().await } else { step.await }
}

#[tokio::test]
async fn a_step_that_failed_runs_again_under_the_same_key() {
    for is_idempotent in [false, true] {
        let bank = Bank::default();
        let tree = tree! { <Order> retry(3) { lose_reply(bank = bank.clone(), is_idempotent = is_idempotent) -> _ } };
        assert_eq!(failure_of(&mut runner(tree)).await.message(), "reset");
        assert_eq!((bank.done().len(), bank.keys().len()), (3, 1));
    }
}

#[node]
async fn poll(bank: &Bank, cx: &Ctx) -> Result<String, StepError> {
    cx.step("poll", |key| bank.act("poll", key, NOW)).read_only().await
}

/// Looks.
#[tool(read_only)]
async fn look(#[bind] bank: &Bank, cx: &Ctx) -> Result<String, BoxError> {
    bank.act("look", cx.idempotency_key(), NOW).await
}

#[tokio::test]
async fn what_is_meant_to_repeat_still_does() {
    let check = async |tree: &dyn Fn(Bank) -> BoxNode<Order>, keys: usize| {
        let bank = Bank::default();
        let tree = jianmu::tree::retry(3, jianmu::tree::force_failure(tree(bank.clone())));
        let _ = runner(tree).run().await.unwrap();
        assert_eq!((bank.done().len(), bank.keys().len()), (3, keys));
    };
    check(&|bank| tree! { <Order> poll(bank = bank) -> _ }.boxed(), 1).await;
    check(&|bank| tree! { <Order> look(bank = bank) -> _ }.boxed(), 1).await;
    check(
        &|bank| {
            tree! { <Order> #[idempotent] charge(bank = bank, who = "a", delay = NOW) -> _ }.boxed()
        },
        1,
    )
    .await;
    check(&|bank| tree! { <Order> #[read_only] sequence { pay(who = "a", bank = bank, delay = NOW) -> _ } }.boxed(), 1).await;
    let by_name = |bank| {
        let tools = tools![pay(bank = bank, delay = NOW)];
        tree! { <Order> #[read_only] call_tool(tools = tools, name = "pay", arguments = json!({ "who": "a" })) -> _ }.boxed()
    };
    check(&by_name, 1).await;

    let bank = Bank::default();
    let tree = tree! { <Order> retry(3, afresh) { sequence { charge(bank = bank.clone(), who = "a", delay = NOW) -> _, fail() } } };
    assert_eq!(failure_of(&mut runner(tree)).await.message(), "no carrier");
    assert_eq!(bank.keys().len(), 3);

    let script = Scripted::new().text("a").text("b").text("c");
    let tree = tree! { <Order> retry(3) { sequence { ask(prompt = "Hi", agent = Agent::new(script)) -> receipt, fail() } } };
    let mut asker = runner(tree);
    failure_of(&mut asker).await;
    assert_eq!(asker.state().receipt.as_deref(), Some("c"));
}

#[tokio::test]
async fn the_rounds_of_a_repeat_are_remembered_by_their_numbers() {
    let bank = Bank::default();
    let tree = tree! { <Order>
        retry(2) { sequence { repeat(3) { charge(bank = bank.clone(), who = "a", delay = NOW) -> _ }, fail() } }
    };
    failure_of(&mut runner(tree)).await;
    assert_eq!((bank.done().len(), bank.keys().len()), (3, 3));
}

#[node]
fn shuffle(customers: &mut Vec<String>) -> bool {
    customers.reverse();
    customers.insert(0, "cy".into());
    customers.len() > 4
}

#[tokio::test]
async fn an_item_is_known_by_its_value_and_the_equal_items_before_it() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        retry(2) { sequence {
            for_each(who in customers) { charge(bank = bank.clone(), who, delay = NOW) } -> receipts,
            shuffle(&mut customers),
        } }
    });
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "bob", "ann", "cy"]);
    let expected = ["cy", "ann", "bob", "ann"].map(|who| format!("receipt for {who}"));
    assert_eq!(runner.state().receipts.as_deref().unwrap(), expected);
}

#[node]
fn refresh(token: &mut u32) {
    *token += 1;
}

#[node]
async fn charge_with(bank: &Bank, token: u32, cx: &Ctx) -> Result<String, StepError> {
    cx.step("charge", async |key| bank.act(&token.to_string(), key, NOW).await).await
}

#[tokio::test]
async fn a_step_whose_inferred_input_has_changed_is_put_to_the_host() {
    for (answer, charges) in [(happened(), 1), (Answer::Approve, 2)] {
        let bank = Bank::default();
        let mut runner = runner(tree! { <Order>
            retry(2) { sequence { refresh(&mut token), charge_with(bank = bank.clone(), token) -> _, fail() } }
        });
        assert!(settle(&mut runner, answer).await.note().contains("input has changed"));
        failure_of(&mut runner).await;
        assert_eq!((bank.done().len(), bank.keys().len()), (charges, charges));
    }
}

#[node]
async fn count_once(calls: &Arc<AtomicU32>, token: &mut u32, cx: &Ctx) -> Result<u32, StepError> {
    *token += 1;
    cx.step("count", async |_| Ok::<_, BoxError>(calls.fetch_add(1, Ordering::Relaxed))).await
}

#[subtree]
fn count_inside(counter: &Arc<AtomicU32>, token: &mut u32) {
    tree! { count_once(calls: counter, &mut token) -> _ }
}

#[tokio::test]
async fn constants_and_mutable_ports_are_no_part_of_the_input_even_through_a_subtree() {
    let calls = Arc::new(AtomicU32::new(0));
    let tree = tree! { <Order> retry(3) { sequence { count_inside(counter = calls.clone(), &mut token), fail() } } };
    failure_of(&mut runner(tree)).await;
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[derive(State, Default, Serialize, Deserialize)]
struct Bills {
    owed: HashMap<String, u32>,
    tags: HashSet<String>,
}

#[node]
async fn bill_all(
    bank: &Bank,
    owed: &HashMap<String, u32>,
    has_keys: bool,
    cx: &Ctx,
) -> Result<(), StepError> {
    for (number, who) in owed.keys().enumerate() {
        if number == 4 {
            cx.question::<bool>("confirm", ()).await?;
        }
        let step = cx.step("charge", |key| bank.act(who, key, NOW));
        if has_keys {
            step.key(who).await?
        } else {
            step.await?
        };
    }
    Ok(())
}

#[node]
async fn tag_all(
    bank: &Bank,
    owed: &HashMap<String, u32>,
    tags: &HashSet<String>,
    cx: &Ctx,
) -> Result<(), StepError> {
    cx.step("tag", async |key| {
        bank.act(&format!("{} tags", owed.len() + tags.len()), key, NOW).await
    })
    .await?;
    cx.question::<bool>("confirm", ()).await.map(drop)
}

#[tokio::test]
async fn the_order_of_a_map_or_a_set_is_no_identity() {
    let (bank, store) = (Bank::default(), Memory::new());
    let names = || (0..9).map(|number| format!("c{number}"));
    let attach = async || {
        let tree = tree! { <Bills>
            sequence { bill_all(bank = bank.clone(), owed, has_keys = true), tag_all(bank = bank.clone(), owed, tags) }
        };
        let bills = Bills { owed: names().zip(0..).collect(), tags: names().collect() };
        Runner::new(tree, bills).attach(store.clone(), "run").await.unwrap()
    };
    for _ in 0..2 {
        let request = request_of(&mut attach().await, RequestKind::Question).await;
        store.resolve("run", request.id(), Answer::Value(true.into())).await.unwrap();
    }
    succeed(&mut attach().await).await;
    let mut done = bank.done();
    done.sort();
    assert_eq!(done, Vec::from_iter(["18 tags".to_owned()].into_iter().chain(names())));
}

#[tokio::test]
async fn a_step_that_comes_up_twice_with_no_key_is_refused_before_it_acts() {
    let (bank, owed) = (Bank::default(), HashMap::from([("a".into(), 1), ("b".into(), 2)]));
    let tree = tree! { <Bills> bill_all(bank = bank.clone(), owed, has_keys = false) };
    let failure = failure_of(&mut Runner::new(tree, Bills { owed, ..Bills::default() })).await;
    assert!(matches!(failure.downcast_ref(), Some(StepError::NeedsKey(name)) if name == "charge"));
    assert_eq!(bank.done().len(), 1);
}

#[node]
async fn insist(bank: &Bank, cx: &Ctx) -> String {
    loop {
        let attempt = async |key| {
            let receipt = bank.act("try", key, NOW).await?;
            if bank.done().len() < 3 { Err(BoxError::from("busy")) } else { Ok(receipt) }
        };
        if let Ok(receipt) = cx.step("charge", attempt).await {
            return receipt;
        }
    }
}

#[tokio::test]
async fn a_node_may_try_a_failed_step_again_and_a_later_attempt_has_the_success() {
    let bank = Bank::default();
    let tree = tree! { <Order> retry(2) { sequence { insist(bank = bank.clone()) -> _, fail() } } };
    failure_of(&mut stored(tree, &Memory::new()).await).await;
    assert_eq!((bank.done().len(), bank.keys().len()), (3, 1));
}

#[node]
async fn welcome(bank: &Bank, who: &str, cx: &Ctx) -> Result<String, StepError> {
    cx.step("welcome", |key| bank.act(who, key, NOW)).once_per_run().await
}

#[tokio::test]
async fn once_per_run_is_once_for_each_item_in_any_node() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        repeat(2) { sequence {
            for_each(who in customers) { welcome(bank = bank.clone(), who) } -> receipts,
            for_each(who in customers, limit = 3) { welcome(bank = bank.clone(), who) } -> receipts,
        } }
    });
    succeed(&mut runner).await;
    assert_eq!(bank.done(), ["ann", "bob", "ann"]);
    assert_eq!(runner.state().receipts.as_ref().unwrap()[1], "receipt for bob");
}

/// Sets `is_held` to each of `values` in turn, with a second of running before and after each.
async fn flicker(runner: &mut Runner<Order>, values: impl IntoIterator<Item = bool>) {
    for is_held in values.into_iter().chain([runner.state().is_held]) {
        tokio::time::timeout(SECOND, runner.run()).await.unwrap_err();
        runner.state_mut().is_held = is_held;
    }
}

#[tokio::test(start_paused = true)]
async fn a_branch_that_a_guard_has_halted_is_remembered_even_if_the_branch_around_it_ended() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        reactive_selector {
            reactive_sequence {
                check(|s| !s.is_held),
                sequence { charge(bank = bank.clone(), who = "a", delay = NOW) -> _, wait_forever() },
            },
            wait_forever(),
        }
    });
    flicker(&mut runner, [true, false, true, false]).await;
    assert_eq!(bank.done().len(), 1);
}

#[node]
fn release(is_held: &mut bool) -> bool {
    *is_held = false;
    false
}

#[tokio::test(start_paused = true)]
async fn a_reactive_branch_that_ended_by_itself_is_new_work_the_next_time() {
    let bank = Bank::default();
    let mut runner = runner(tree! { <Order>
        reactive_selector {
            sequence { check(|s| s.is_held), charge(bank = bank.clone(), who = "alarm", delay = NOW) -> _, release(&mut is_held) },
            sequence { charge(bank = bank.clone(), who = "work", delay = NOW) -> _, wait_forever() },
        }
    });
    flicker(&mut runner, [true, true]).await;
    assert_eq!(bank.done(), ["work", "alarm", "alarm"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_loops_for_ever_under_a_flickering_guard_keeps_a_journal_of_constant_size() {
    let (bank, store) = (Bank::default(), Memory::new());
    let tree = tree! { <Order>
        reactive_selector {
            reactive_sequence { check(|s| s.is_held), wait_forever() },
            repeat_forever { sequence {
                repeat(2) { for_each(who in customers) { charge(bank = bank.clone(), who, delay = NOW) } -> _ },
                pay(who = "fee", bank = bank.clone(), delay = NOW) -> _,
                wait(duration = SECOND * 2 / 3),
            } },
        }
    };
    let mut runner = stored(tree, &store).await;
    let mut sizes = Vec::new();
    for flickers in [10, 200] {
        flicker(&mut runner, (0..2 * flickers).map(|number| number % 2 == 0)).await;
        let last = store.run("run").await.unwrap().unwrap().step;
        store.prune("run", last).await.unwrap();
        sizes.push(store.load("run", None).await.unwrap()[0].data.len());
    }
    assert!(bank.done().len() > 1400 && bank.keys().len() == bank.done().len());
    // Only the numbers in it grow longer.
    assert!(sizes[1] < sizes[0] + 150, "{sizes:?}");
}

/// Ticks its child until that has succeeded twice.
struct Twice {
    id: NodeId,
    is_second: bool,
    child: BoxNode<Order>,
}

impl Node<Order> for Twice {
    fn tick(self: Pin<&mut Self>, order: &mut Order, tick: &mut Tick<'_>) -> Status {
        let this = self.get_mut();
        let status = Pin::new(&mut this.child).tick(order, tick);
        if status == Status::Running || std::mem::replace(&mut this.is_second, true) {
            return status;
        }
        tick.end_round(&this.id);
        tick.tick_again();
        Status::Running
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        Pin::new(&mut self.get_mut().child).halt(tick);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("twice"), &self.id, |outline| self.child.describe(outline));
    }
}

#[tokio::test]
async fn a_loop_that_is_written_by_hand_can_end_its_rounds() {
    let bank = Bank::default();
    let child = tree! { <Order> charge(bank = bank.clone(), who = "a", delay = NOW) -> _ }.boxed();
    succeed(&mut runner(Twice { id: NodeId::new(), is_second: false, child })).await;
    assert_eq!(bank.keys().len(), 2);
}

#[role]
async fn cashier(#[bind] bank: &Bank, cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let who: String = cx.receive().await?.payload()?;
        cx.step("charge", |key| bank.act(&who, key, NOW)).await?;
    }
}

#[tokio::test]
async fn the_mail_in_hand_counts_as_a_key() {
    let bank = Bank::default();
    let swarm = Swarm::builder().roles(roles![cashier(bank = bank.clone())]).start().await.unwrap();
    let agent = swarm.spawn("cashier", json!({})).await.unwrap();
    for who in ["ann", "bob", "ann"] {
        swarm.send(agent.id(), who).await.unwrap();
    }
    swarm.idle().await.unwrap();
    assert_eq!(
        (bank.done(), bank.keys().len()),
        (vec!["ann".into(), "bob".into(), "ann".into()], 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_tool_with_an_equal_hash_set_is_not_called_again() {
    use std::collections::{HashMap, HashSet};

    #[derive(State, Default)]
    struct Mailing {
        lists: HashMap<u32, Vec<HashSet<u32>>>,
    }
    #[node]
    fn gather() -> HashMap<u32, Vec<HashSet<u32>>> {
        HashMap::from([(1, vec![(0..50).collect()])])
    }
    /// Sends mail.
    #[tool]
    fn mail(lists: HashMap<u32, Vec<HashSet<u32>>>, #[bind] bank: &Bank) {
        bank.0.lock().unwrap().push((lists[&1][0].len().to_string(), String::new()));
    }
    let bank = Bank::default();
    let tree = tree! { <Mailing> retry(3) {
        force_failure { sequence { gather() -> lists, mail(lists, bank = bank.clone()) } }
    } };
    let outcome = Runner::new(tree, Mailing::default()).run().await.unwrap();
    assert!(matches!(outcome, Outcome::Failed(_)));
    assert_eq!(bank.done(), ["50"]);
}

#[tokio::test(start_paused = true)]
async fn a_tool_leaf_whose_bound_key_has_changed_is_put_to_the_host() {
    #[derive(State, Default)]
    struct Till {
        customer: u32,
    }
    /// Pays.
    #[tool]
    fn pay_customer(cents: u32, #[bind] customer: &u32) -> u32 {
        cents + customer
    }
    let tree = tree! { <Till> retry(2) { sequence {
        customer = customer + 1,
        pay_customer(cents = 5, customer) -> _,
        check(|s| s.customer == 2),
    } } };
    let mut runner = Runner::new(tree, Till::default());
    let request = request_of(&mut runner, RequestKind::UnknownOutcome).await;
    assert!(request.note().contains("input has changed"), "{}", request.note());
}
