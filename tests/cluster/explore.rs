//! Signals, workers and whole swarms under the explorer.
//!
//! `JIANMU_DISTURBANCES` and `JIANMU_RANDOM_SCHEDULES` make the searches of several processes longer.

use std::future::pending;
use std::time::Duration;

use jianmu::nodes::receive;
use jianmu::prelude::*;
use jianmu::swarm::{Mail, Role, Spawn, SwarmBuilder, receive_mail};
use jianmu::testing::{Fault, ProcessExplorer, SimulatedStore, explore, explore_processes};
use jianmu::{BoxError, StepError, Worker};
use serde::{Deserialize, Serialize};

use crate::durable::Ledger;
use crate::signals::{Order, Packed, Withdrawn, packed};

async fn enter(line: String, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    let effect = async |_| {
        ledger.add(line);
        Ok::<_, String>(())
    };
    cx.step("enter", effect).await
}

#[node]
async fn ship(packed: &Packed, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    enter(packed.label.clone(), ledger, cx).await
}

/// The mistake: this is no step.
#[node]
fn ship_carelessly(packed: &Packed, ledger: &Ledger) {
    ledger.add(&packed.label);
}

fn two_parcels(ledger: &Ledger) -> Runner<Order> {
    let tree = tree! { <Order>
        reactive_sequence {
            check(|s| !s.withdrawn),
            repeat(2) { retry(2) { sequence { receive() -> packed, ship(packed, ledger = ledger.clone()) } } },
        }
    };
    Runner::new(tree, Order::default())
}

#[test]
fn signals_at_any_tick_are_each_taken_once() {
    let is_each_once = |ledger: &Ledger, _: &Order, outcome: &Outcome| {
        let mut lines = ledger.lines();
        lines.sort();
        lines == ["A", "B"] || (lines.len() < 2 && !matches!(outcome, Outcome::Succeeded))
    };
    let search = explore(two_parcels)
        .may_send("A comes", packed("A"))
        .may_send("B comes", packed("B"))
        .may_send("it is withdrawn", Withdrawn);
    assert!(search.at_end("each is shipped once", is_each_once).run().unwrap().is_complete());
}

#[test]
fn a_signal_that_comes_before_its_deadline_is_no_disturbance() {
    let found = explore(|ledger: &Ledger| {
        let tree = tree! { <Order> sequence {
            deadline(Duration::from_secs(30)) { receive() -> packed },
            ship_carelessly(packed, ledger = ledger.clone()),
        } };
        Runner::new(tree, Order::default())
    })
    .may_send("A comes", packed("A"))
    .always("shipped at most once", |ledger, _| ledger.lines().len() <= 1)
    .max_disturbances(1)
    .random_schedules(0)
    .run()
    .unwrap_err();
    assert_eq!(found.disturbances(), 1);
    assert!(found.to_string().contains("s  a signal arrives: A comes"), "{found}");
}

#[test]
fn a_run_that_polls_for_a_signal_gets_it_in_the_end() {
    let search = explore(|(): &()| {
        let tree = tree! { <Order> while !withdrawn { jianmu::nodes::wait(duration = Duration::from_secs(3600)) } };
        Runner::new(tree, Order::default())
    });
    let search = search.may_send("it is withdrawn", Withdrawn).max_disturbances(0);
    assert!(search.random_schedules(0).run().unwrap().is_complete());
}

fn search(explorer: ProcessExplorer<'_, Ledger>) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let explorer = explorer
        .max_disturbances(setting("JIANMU_DISTURBANCES", 1))
        .random_schedules(setting("JIANMU_RANDOM_SCHEDULES", 15));
    println!("{}", explorer.run().unwrap());
}

fn expect(what: &str, found: Vec<String>, expected: &[&str]) -> Result<(), BoxError> {
    if found == expected { Ok(()) } else { Err(format!("{what}: {found:?}").into()) }
}

fn workers(make: fn(&Ledger) -> Runner<Order>) -> ProcessExplorer<'static, Ledger> {
    let worker = move |store: SimulatedStore, ledger: Ledger| {
        Worker::new(store).max_crashes(99).tree("order", move || make(&ledger))
    };
    let client = move |store, ledger: Ledger| async move {
        let worker = worker(store, ledger.clone());
        worker.start_or_send("order", "o", Order::default(), packed("A")).await?;
        tokio::time::sleep(Duration::from_millis(700)).await;
        worker.handle("o").send(packed("B")).await?;
        let _ = worker.handle("o").join().await?;
        expect("each is shipped once", ledger.lines(), &["A", "B"])
    };
    explore_processes(
        2,
        move |store, ledger| async move { worker(store, ledger).run(pending()).await },
        client,
    )
}

#[test]
fn workers_lose_and_repeat_nothing() {
    search(workers(two_parcels));
}

#[test]
fn an_effect_outside_a_step_is_found_and_replayed() {
    let careless = |ledger: &Ledger| {
        let tree = tree! { <Order> repeat(2) { sequence { receive() -> packed, ship_carelessly(packed, ledger = ledger.clone()) } } };
        Runner::new(tree, Order::default())
    };
    let found = workers(careless).run().unwrap_err();
    assert!(
        found.fault() == Fault::Property
            && found.to_string().contains("* process 1 is killed before it stores"),
        "{found}"
    );
    assert_eq!(workers(careless).replay(found.token()).unwrap_err().reason(), found.reason());
}

/// Fails on 13, after it has charged that.
#[role]
async fn cashier(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<u32, BoxError> {
    #[carry]
    let mut total = 0;
    loop {
        let mail = cx.receive().await?;
        let cents: u32 = mail.payload()?;
        enter(format!("charged {cents}"), ledger, cx).await?;
        if cents == 13 {
            return Err("no receipt".into());
        }
        total += cents;
        if mail.is_request() {
            cx.reply(&mail, total).await?;
        } else if cents == 0 {
            return Ok(total);
        }
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Clerk {
    mail: Option<Mail>,
}

#[node]
async fn file(mail: &Mail, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    enter(format!("filed {}", mail.json()), ledger, cx).await?;
    cx.reply(mail, ()).await.ok();
    Ok(())
}

#[role]
async fn lead(cx: &Ctx) -> Result<(u32, u32), BoxError> {
    let (cashier, clerk) =
        (cx.spawn("cashier", ()).await?, cx.spawn_with(Spawn::new("clerk", ()).attached()).await?);
    cx.send(cashier.id(), 13).await?;
    let first = cx.request(cashier.id(), 1).await?;
    let last: u32 = cx.receive().await?.payload()?;
    cx.send(cashier.id(), last).await?;
    cx.send(cashier.id(), 0).await?;
    let total = cashier.join().await?;
    cx.request::<()>(clerk.id(), total).await?;
    Ok((first, total))
}

fn cluster(store: SimulatedStore) -> SwarmBuilder {
    Swarm::builder()
        .attach(store, "s")
        .clustered()
        .max_crashes(99)
        .max_deliveries(2)
        .mailbox_capacity(2)
}

#[test]
fn a_swarm_handles_each_piece_of_mail_once() {
    let process = async |store, ledger: Ledger| {
        let roles = roles![lead, cashier(ledger = ledger.clone())];
        let clerk = Role::tree("clerk", move |()| {
            let tree = tree! { <Clerk> repeat_forever { sequence { receive_mail() -> mail, file(mail, ledger = ledger.clone()) } } };
            Runner::new(tree, Clerk::default())
        });
        let swarm = cluster(store).roles(roles).roles(clerk).start().await?;
        swarm.spawn_with(Spawn::new("lead", ()).id("lead").or_existing()).await?;
        pending().await
    };
    let client = async |store: SimulatedStore, ledger: Ledger| {
        let swarm = cluster(store.clone()).start().await?;
        // Long enough for the lead to leave memory.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        while swarm.send("lead", 2).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let result: (u32, u32) =
            swarm.agent("lead").await?.ok_or("the lead has gone")?.join().await?;
        let dead = swarm
            .dead_letters(None, 9)
            .await?
            .iter()
            .map(|it| it.mail.json().to_string())
            // The clerk is killed with the lead, perhaps after a crash and before it has noted its reply.
            .filter(|payload| payload != "3")
            .collect();
        expect("the dead letters", dead, &["13"])?;
        let (runs, alive) = (store.runs().await?.len(), swarm.agents().await?.len());
        expect(
            "the end",
            vec![format!("{result:?}, {runs} runs, {alive} alive")],
            &["(1, 3), 3 runs, 0 alive"],
        )?;
        expect(
            "the effects",
            ledger.lines(),
            &["charged 13", "charged 1", "charged 2", "charged 0", "filed 3"],
        )
    };
    search(explore_processes(2, process, client));
}

#[test]
fn a_client_can_approve_a_call_that_a_worker_waits_with() {
    /// Refunds.
    #[tool(approval)]
    fn refund() {}

    fn worker(store: SimulatedStore) -> Worker {
        Worker::new(store)
            .tree("refund", || Runner::new(tree! { <Order> refund() -> _ }, Order::default()))
    }
    let process = async |store, ()| worker(store).run(pending()).await;
    let client = async |store, ()| {
        let worker = worker(store);
        worker.submit("refund", "run", Order::default()).await?;
        let run = worker.handle("run");
        let request = loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Some(request) = run.requests().await?.pop() {
                break request;
            }
        };
        run.resolve(request.id(), Answer::Approve).await?;
        let outcome = run.join().await?;
        expect("the outcome", vec![format!("{outcome:?}")], &["Succeeded"])
    };
    explore_processes(1, process, client).max_disturbances(0).random_schedules(0).run().unwrap();
}
