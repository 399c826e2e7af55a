//! How another attempt recognises an effect: by its item, its input, its step key or the mail in hand.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use super::*;
use crate::agent::{failure_of, succeed};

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
