//! Old and new workers on one store, and old and new processes of one swarm.

use std::time::Duration;

use jianmu::prelude::*;
use jianmu::store::StoreError;
use jianmu::swarm::{Role, Spawn};
use jianmu::{Request, RunHandle, Worker};
use tokio::time::sleep;

use super::{Order, Site, confirm, note, pay};
use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);

#[node]
async fn review(cx: &Ctx) -> Result<bool, jianmu::StepError> {
    cx.question("review", "Fine?").await
}

#[node]
async fn pay_for_run(what: &str, cx: &Ctx) -> Result<(), jianmu::StepError> {
    pay(&format!("{} {what}", cx.run_id().unwrap()), cx).await
}

fn release(number: u32, ledger: &Ledger) -> Runner<Order> {
    let tree = match number {
        1 => {
            tree! { <Order> sequence { pay_for_run(what = "a"), confirm(what = "b"), confirm(what = "c"), pay_for_run(what = "z") } }
        }
        2 => tree! { <Order> sequence {
            retry(2) { sequence { pay_for_run(what = "a"), confirm(what = "b") } },
            review(),
            confirm(what = "c"),
            pay_for_run(what = "z"),
        } },
        _ => tree! { <Order> note(what = "other") },
    };
    Runner::new(tree, Order::default()).extension(ledger.clone())
}

fn worker(site: &Site, number: u32) -> Worker {
    let ledger = site.ledger.clone();
    Worker::new(site.store.clone()).tree("order", move || release(number, &ledger))
}

async fn first_request(run: &RunHandle) -> Request {
    run.requests().await.unwrap().remove(0)
}

fn yes() -> Answer {
    Answer::Value(true.into())
}

#[tokio::test(start_paused = true)]
async fn a_refused_run_is_stuck_until_a_release_fits_it_and_its_answer_is_kept() {
    let site = Site::default();
    let (old, unfit) = (worker(&site, 1), worker(&site, 3));
    old.submit("order", "o", Order::default()).await.unwrap();
    old.run(sleep(5 * SECOND)).await;
    assert!(worker(&site, 2).check_deploy("order").await.unwrap().is_safe());
    assert!(!unfit.check_deploy("order").await.unwrap().is_safe());

    let (run, step) = (unfit.handle("o"), site.store.run("o").await.unwrap().unwrap().step);
    let request = first_request(&run).await;
    let is_stuck = |answered| matches!(answered, Err(StoreError::Stuck { reason, .. }) if reason.contains("is gone"));
    assert!(is_stuck(run.resolve(request.id(), yes()).await));
    unfit.run(sleep(120 * SECOND)).await;
    assert!(is_stuck(site.store.resolve("o", request.id(), yes()).await));
    assert_eq!(run.info().await.unwrap().step, step);

    worker(&site, 2).run(sleep(5 * SECOND)).await;
    assert_eq!(first_request(&run).await.name(), "review");
    worker(&site, 2).run(sleep(SECOND)).await;
    assert_eq!(site.store.records("stuck/runs/").await.unwrap(), []);
}

/// Answers one question of each run that has one, and says how many had.
async fn answer_all(site: &Site) -> usize {
    let mut answered = 0;
    for run in site.store.runs().await.unwrap() {
        if let Some(request) = site.store.requests(&run.id).await.unwrap().first() {
            let stored = site.store.resolve(&run.id, request.id(), yes()).await;
            assert!(matches!(stored, Ok(()) | Err(StoreError::Stuck { .. })));
            answered += 1;
        }
    }
    sleep(20 * SECOND).await;
    answered
}

#[tokio::test(start_paused = true)]
async fn a_rolling_deploy_and_a_rollback_pay_everything_once() {
    let site = Site::default();
    let (old, new) = (worker(&site, 1).concurrency(3), worker(&site, 2).concurrency(3));
    let mut submitted = 0;
    let mut go_on = async || {
        for _ in 0..10 {
            submitted += 1;
            old.submit("order", &submitted.to_string(), Order::default()).await.unwrap();
        }
        answer_all(&site).await;
    };
    old.run(go_on()).await;
    old.run(new.run(async {
        for _ in 0..3 {
            go_on().await
        }
    }))
    .await;
    new.run(go_on()).await;
    // The rollback. A run that rests at the new node waits for the release that has it.
    old.run(async {
        for _ in 0..3 {
            go_on().await
        }
    })
    .await;
    let runs = site.store.runs().await.unwrap();
    assert!(runs.iter().any(|run| run.set_aside.is_some()));
    old.run(new.run(async {
        sleep(60 * SECOND).await;
        while answer_all(&site).await > 0 {}
    }))
    .await;

    let mut paid = site.ledger.lines();
    let mut due = Vec::from_iter((1..=80).flat_map(|run| [format!("{run} a"), format!("{run} z")]));
    paid.sort();
    due.sort();
    assert_eq!(paid, due);
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_an_old_process_sets_aside_goes_on_in_a_new_one() {
    let site = Site::default();
    let start = async |number| {
        let ledger = site.ledger.clone();
        let role = Role::tree("clerk", move |()| release(number, &ledger));
        Swarm::builder()
            .roles(role)
            .attach(site.store.clone(), "s")
            .clustered()
            .start()
            .await
            .unwrap()
    };
    let old = start(1).await;
    for number in 0..8 {
        old.spawn_with(Spawn::new("clerk", ()).id(format!("c{number}"))).await.unwrap();
    }
    sleep(10 * SECOND).await;
    let (unfit, new) = (start(3).await, start(2).await);
    old.close().await;
    while answer_all(&site).await > 0 {
        sleep(60 * SECOND).await;
    }
    unfit.close().await;
    for number in 0..8 {
        new.agent(&format!("c{number}")).await.unwrap().unwrap().join::<Order>().await.unwrap();
    }
    assert_eq!(site.ledger.lines().len(), 16);
}
