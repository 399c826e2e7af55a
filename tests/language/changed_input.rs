//! Items and ports whose values have changed between two attempts.

use std::fmt::Display;

use jianmu::store::Store as _;

use super::*;
use crate::durable::requests_of;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Invoice {
    id: u32,
    is_paid: bool,
}

#[derive(State, Clone, Default, Serialize, Deserialize)]
struct Books {
    invoices: Vec<Invoice>,
    ids: Vec<u32>,
    customer: u32,
    tries: u32,
}

async fn pay(cx: &Ctx, who: &(impl Display + Sync)) -> Result<(), String> {
    ledger(cx).add(who.to_string());
    Ok(())
}

#[node]
async fn charge(id: u32, cx: &Ctx) -> Result<(), StepError> {
    cx.step("charge", |_| pay(cx, &id)).await
}

#[node]
fn mark_paid(id: u32, invoices: &mut [Invoice]) {
    invoices.iter_mut().filter(|it| it.id == id).for_each(|it| it.is_paid = true);
}

/// Fails the first time that the run gets here.
#[node]
fn fail_once(tries: &mut u32) -> bool {
    *tries += 1;
    *tries > 1
}

/// What has been paid, and the note of the request at which the run has stopped, if it has.
async fn attempts(work: impl Fn() -> BoxNode<Books>) -> (String, Option<String>) {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let invoices = Vec::from_iter((1..=3).map(|id| Invoice { id, is_paid: false }));
    let books = Books { invoices, ids: vec![1, 2, 3], ..Books::default() };
    loop {
        let tree = tree! { <Books> retry(3) { sequence { splice(work()), confirm(), fail_once(&mut tries) } } };
        let runner = Runner::new(tree, books.clone()).extension(ledger.clone());
        let mut runner = runner.attach(store.clone(), "run").await.unwrap();
        let note = match runner.run().await.unwrap() {
            Outcome::Suspended(requests) if requests[0].kind() == RequestKind::Question => {
                store.resolve("run", requests[0].id(), Answer::Value(true.into())).await.unwrap();
                continue;
            }
            Outcome::Suspended(requests) => Some(requests[0].note().to_owned()),
            outcome => {
                assert!(matches!(outcome, Outcome::Succeeded), "{outcome:?}");
                None
            }
        };
        return (ledger.lines().join(" "), note);
    }
}

#[tokio::test]
async fn a_record_that_the_tree_changes_in_place_is_not_paid_again() {
    #[subtree]
    fn charge_all(list: &[Invoice]) {
        tree! { for_each(invoice in list) { charge(id: invoice.id) } }
    }
    #[node]
    fn unpaid_first(invoices: &mut [Invoice]) {
        invoices.sort_by_key(|it| it.is_paid);
    }
    let trees: [&dyn Fn() -> BoxNode<Books>; 6] = [
        &|| tree! { <Books> sequence { charge_all(list: invoices), mark_paid(id = 1, &mut invoices), unpaid_first(&mut invoices) } },
        &|| tree! { <Books> sequence { charge_all(list: invoices), mark_paid(id = 3, &mut invoices), invoices = invoices[1..] } },
        &|| tree! { <Books> for_each(invoice in invoices) { sequence { charge(id: invoice.id), mark_paid(id: invoice.id, &mut invoices) } } },
        &|| tree! { <Books> for_each(invoice in invoices) { sequence { charge(id: invoice.id), confirm(), mark_paid(id: invoice.id, &mut invoices) } } },
        &|| tree! { <Books> sequence { charge_all(list: invoices), mark_paid(id = 2, &mut invoices) } },
        &|| tree! { <Books> sequence { charge_all(list: invoices), invoices = Vec::from_iter(invoices.iter().map(|it| Invoice { is_paid: true, ..*it })) } },
    ];
    for (index, tree) in trees.into_iter().enumerate() {
        assert_eq!(attempts(tree).await, ("1 2 3".into(), None), "tree {index}");
    }
}

#[tokio::test]
async fn a_step_that_reads_the_whole_of_a_changed_record_asks_the_host() {
    #[node]
    async fn charge_whole(invoice: &Invoice, cx: &Ctx) -> Result<(), StepError> {
        cx.step("charge", |_| pay(cx, &invoice.id)).await
    }
    let (paid, note) = attempts(|| {
        tree! { <Books> sequence { for_each(invoice in invoices) { charge_whole(invoice) }, mark_paid(id = 2, &mut invoices) } }
    })
    .await;
    assert_eq!(paid, "1 2 3");
    assert!(note.unwrap().contains("input has changed"));
}

#[tokio::test]
async fn an_item_that_replaces_another_is_new_work() {
    #[node]
    fn replace_first(ids: &mut [u32]) {
        ids[0] += 10;
    }
    let numbers = || tree! { <Books> sequence { for_each(id in ids) { charge(id) }, replace_first(&mut ids) } };
    assert_eq!(attempts(numbers).await, ("1 2 3 11".into(), None));
    let loaded_afresh = || {
        tree! { <Books> sequence {
            invoices = vec![Invoice { id: 7 + tries, is_paid: false }],
            for_each(invoice in invoices) { charge(id: invoice.id) },
        } }
    };
    assert_eq!(attempts(loaded_afresh).await, ("7 8".into(), None));
}

#[tokio::test]
async fn an_attempt_that_adds_the_same_items_again_asks_before_it_pays() {
    #[node]
    fn add(ids: &mut Vec<u32>, more: &[u32]) {
        ids.extend(more);
    }
    let added = || tree! { <Books> sequence { add(&mut ids, more = [4, 4]), for_each(id in ids) { charge(id) } } };
    let (paid, note) = attempts(added).await;
    assert_eq!(paid, "1 2 3 4 4");
    assert!(note.unwrap().contains("added to the list a second time"));

    let emptied = || tree! { <Books> sequence { ids = vec![], add(&mut ids, more = [4, 4]), for_each(id in ids) { charge(id) } } };
    assert_eq!(attempts(emptied).await, ("4 4".into(), None));
}

#[tokio::test]
async fn a_deploy_may_add_an_empty_field_to_an_item_or_a_step_key() {
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    struct LaterInvoice {
        id: u32,
        is_paid: bool,
        memo: Option<String>,
        reminders: u32,
        lines: Vec<String>,
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct LaterBooks {
        invoices: Vec<LaterInvoice>,
        ids: Vec<u32>,
        customer: u32,
        tries: u32,
    }
    #[node]
    async fn charge<T: Serialize + Clone + Sync>(invoice: &T, cx: &Ctx) -> Result<(), StepError> {
        cx.step("unkeyed", |_| pay(cx, &"unkeyed")).await?;
        cx.step("keyed", |_| pay(cx, &"keyed")).key(invoice).await
    }
    let (store, ledger) = (Memory::new(), Ledger::default());
    let old = tree! { <Books> retry(2) { sequence { for_each(invoice in invoices) { charge(invoice) }, confirm(), fail_once(&mut tries) } } };
    let books = Books { invoices: vec![Invoice { id: 1, is_paid: false }], ..Books::default() };
    let old = Runner::new(old, books).extension(ledger.clone()).attach(store.clone(), "run");
    requests_of(&mut old.await.unwrap()).await;

    let new = tree! { <LaterBooks> retry(2) { sequence { for_each(invoice in invoices) { charge(invoice) }, confirm(), fail_once(&mut tries) } } };
    let new = Runner::new(new, LaterBooks::default()).extension(ledger.clone());
    let mut new = new.attach(store, "run").await.unwrap();
    while let Outcome::Suspended(requests) = new.run().await.unwrap() {
        assert_eq!(requests[0].kind(), RequestKind::Question);
        new.resolve(requests[0].id(), Answer::Value(true.into())).await.unwrap();
    }
    assert_eq!((ledger.lines().join(" "), new.state().tries), ("unkeyed keyed".into(), 2));
}

#[node]
async fn charge_shown<T: Display + Clone + Sync>(who: &T, cx: &Ctx) -> Result<(), StepError> {
    cx.step("charge", |_| pay(cx, who)).await
}

/// Its bounds give no way to compare `who`.
#[node]
async fn charge_opaque<T: Into<u64> + Clone + Sync>(who: &T, cx: &Ctx) -> Result<(), StepError> {
    let who: u64 = who.clone().into();
    cx.step("charge", |_| pay(cx, &who)).await
}

#[tokio::test]
async fn a_generic_node_never_reuses_the_result_of_another_input() {
    let shown =
        || tree! { <Books> sequence { customer = customer + 1, charge_shown(who: customer) } };
    let opaque =
        || tree! { <Books> sequence { customer = customer + 1, charge_opaque(who: customer) } };
    let (paid, note) = attempts(shown).await;
    assert!(paid == "1" && note.unwrap().contains("input has changed"));
    let (paid, note) = attempts(opaque).await;
    assert!(paid == "1" && note.unwrap().contains("add `Serialize` to the bounds"));

    let same_text = || tree! { <Books> sequence { customer = 5, charge_shown(who: customer) } };
    assert_eq!(attempts(same_text).await, ("5".into(), None));
    assert_eq!(
        attempts(|| tree! { <Books> charge_opaque(who: customer) }).await,
        ("0".into(), None)
    );
}

#[tokio::test]
async fn the_items_of_a_generic_subtree_are_not_paid_twice_after_a_reorder() {
    #[subtree]
    fn all_shown<T: Display + Clone + Send + Sync>(list: &[T]) {
        tree! { for_each(who in list) { charge_shown(who) } }
    }
    #[subtree]
    fn all_opaque<T: Into<u64> + Clone + Send + Sync>(list: &[T]) {
        tree! { for_each(who in list) { charge_opaque(who) } }
    }
    #[node]
    fn reverse(ids: &mut [u32]) {
        ids.reverse();
    }
    let shown = || tree! { <Books> sequence { all_shown(list: ids), reverse(&mut ids) } };
    assert_eq!(attempts(shown).await, ("1 2 3".into(), None));
    let (paid, note) =
        attempts(|| tree! { <Books> sequence { all_opaque(list: ids), reverse(&mut ids) } }).await;
    assert!(paid == "1 2 3" && note.unwrap().contains("generic value"));
}

#[tokio::test]
async fn equal_items_that_leave_their_list_when_they_are_paid_are_each_paid() {
    #[node]
    fn drop_first(ids: &mut Vec<u32>) {
        ids.remove(0);
    }
    let tree = tree! { <Books> retry(2) { for_each(id in ids) { sequence {
        if id == 2 { fail_once(&mut tries) },
        charge(id),
        drop_first(&mut ids),
    } } } };
    let (books, ledger) = (Books { ids: vec![1, 2, 1], ..Books::default() }, Ledger::default());
    let outcome = Runner::new(tree, books).extension(ledger.clone()).run().await.unwrap();
    assert!(matches!(outcome, Outcome::Succeeded));
    assert_eq!(ledger.lines(), ["1", "2", "1"]);
}

#[tokio::test]
async fn a_queue_that_a_node_holds_is_a_part_of_its_input() {
    #[node]
    async fn pay_next(ids: &mut Vec<u32>, has_key: bool, cx: &Ctx) -> Result<(), StepError> {
        let id = ids.remove(0);
        let step = cx.step("charge", |_| pay(cx, &id));
        if has_key { step.key(id).await } else { step.await }
    }
    let paying = |has_key: bool| {
        tree! { <Books> while !ids.is_empty() { sequence { pay_next(&mut ids, has_key = has_key), fail_once(&mut tries) } } }
    };
    // The round's work has ended with the change of the queue.
    for has_key in [true, false] {
        assert_eq!(attempts(|| paying(has_key)).await, ("1 2 3".into(), None));
    }
    let repeating = || {
        tree! { <Books> repeat(|s| s.ids.len() as u64) { sequence { pay_next(&mut ids, has_key = false), fail_once(&mut tries) } } }
    };
    let (paid, note) = attempts(repeating).await;
    assert!(paid == "1" && note.unwrap().contains("input has changed"));
}

#[tokio::test]
async fn a_result_that_the_host_gave_for_one_input_is_not_used_for_another() {
    let tree = tree! { <Books> retry(4) { sequence {
        tries = tries + 1,
        charge(id: tries.min(3)),
        check(|s| s.tries == 4),
    } } };
    let ledger = Ledger::default();
    let mut runner = Runner::new(tree, Books::default()).extension(ledger.clone());
    let mut asked_in_tries = Vec::new();
    while let Outcome::Suspended(requests) = runner.run().await.unwrap() {
        asked_in_tries.push(runner.state().tries);
        runner.resolve(requests[0].id(), Answer::Value(().into())).await.unwrap();
    }
    assert_eq!((asked_in_tries, ledger.lines().join(" ")), (vec![2, 3], "1".into()));
}

#[tokio::test]
async fn an_item_or_a_step_key_whose_fields_a_deploy_changes_is_not_paid_again() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    struct LaterInvoice {
        #[serde(alias = "id")]
        number: u32,
        is_paid: bool,
        #[serde(default = "euro")]
        currency: String,
    }
    fn euro() -> String {
        "EUR".into()
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct LaterBooks {
        invoices: Vec<LaterInvoice>,
        ids: Vec<u32>,
        customer: u32,
        tries: u32,
    }
    #[node]
    async fn charge<T: Serialize + Clone + Sync>(
        id: u32,
        invoice: &T,
        cx: &Ctx,
    ) -> Result<(), StepError> {
        cx.step("by id", |_| pay(cx, &id)).key(id).await?;
        cx.step("by invoice", |_| pay(cx, &"whole")).key(invoice).await
    }
    // The deploy comes inside each item in turn, and then inside those of the second attempt.
    for answers in 0..4 {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let old = tree! { <Books> retry(2) { sequence {
            for_each(invoice in invoices) { sequence { charge(id: invoice.id, invoice), confirm() } },
            fail_once(&mut tries),
        } } };
        let invoices = [1, 2].map(|id| Invoice { id, is_paid: false }).into();
        let old =
            Runner::new(old, Books { invoices, ..Books::default() }).extension(ledger.clone());
        let mut old = old.attach(store.clone(), "run").await.unwrap();
        for _ in 0..answers {
            let requests = requests_of(&mut old).await;
            old.resolve(requests[0].id(), Answer::Value(true.into())).await.unwrap();
        }
        requests_of(&mut old).await;
        drop(old);

        let new = tree! { <LaterBooks> retry(2) { sequence {
            for_each(invoice in invoices) { sequence { charge(id: invoice.number, invoice), confirm() } },
            fail_once(&mut tries),
        } } };
        let new = Runner::new(new, LaterBooks::default()).extension(ledger.clone());
        let mut new = new.attach(store, "run").await.unwrap();
        while let Outcome::Suspended(requests) = new.run().await.unwrap() {
            let answer = if requests[0].kind() == RequestKind::Question {
                true.into()
            } else {
                assert_eq!(requests[0].name(), "by invoice");
                ().into()
            };
            new.resolve(requests[0].id(), Answer::Value(answer)).await.unwrap();
        }
        assert_eq!((ledger.lines().join(" "), new.state().tries), ("1 whole 2 whole".into(), 2));
    }
}
