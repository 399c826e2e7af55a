//! Replaying a function: what is forgotten, what is carried, and what stops it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use jianmu::BoxError;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Spawn, SwarmBuilder, SwarmError};
use tokio::time::{sleep, timeout};

use super::{builder, failure, named};
use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);

#[role]
async fn stateless(cx: &Ctx) -> Result<(), BoxError> {
    let (me, factor) = (cx.me()?, 1);
    let name = me.id().to_owned();
    loop {
        let mail = cx.receive().await?;
        cx.step("note", async |_| Ok::<_, String>(format!("{name} {}", me.id()))).await?;
        cx.reply(&mail, mail.payload::<u64>()? * factor).await?;
    }
}

#[role]
async fn carrier(cx: &Ctx) -> Result<(), BoxError> {
    #[carry]
    let mut total = 0_u64;
    while let Ok(mail) = cx.receive().await {
        total += mail.payload::<u64>()?;
        cx.reply(&mail, total).await?;
    }
    Ok(())
}

#[role]
async fn summer(cx: &Ctx) -> Result<(), BoxError> {
    let mut total = 0_u64;
    loop {
        let mail = cx.receive().await?;
        total += mail.payload::<u64>()?;
        cx.reply(&mail, total).await?;
    }
}

#[role]
async fn locker(cx: &Ctx) -> Result<(), BoxError> {
    let total = Mutex::new(0_u64);
    loop {
        let mail = cx.receive().await?;
        *total.lock().unwrap() += mail.payload::<u64>()?;
        let sum = *total.lock().unwrap();
        cx.reply(&mail, sum).await?;
    }
}

#[role]
async fn by_macro(cx: &Ctx) -> Result<(), BoxError> {
    let mut total = 0_u64;
    macro_rules! add {
        ($number:expr) => {{
            total += $number;
            total
        }};
    }
    loop {
        let mail = cx.receive().await?;
        cx.reply(&mail, add!(mail.payload::<u64>()?)).await?;
    }
}

/// Says whether it has had mail before.
#[role]
async fn set_once(cx: &Ctx) -> Result<(), BoxError> {
    let seen = std::sync::Arc::new(std::sync::OnceLock::new());
    loop {
        let mail = cx.receive().await?;
        cx.reply(&mail, u64::from(seen.set(()).is_err())).await?;
    }
}

#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Tally {
    #[serde(skip)]
    total: u64,
}

#[role]
async fn skipper(cx: &Ctx) -> Result<(), BoxError> {
    #[carry]
    let mut tally = Tally::default();
    loop {
        let mail = cx.receive().await?;
        tally.total += mail.payload::<u64>()?;
        cx.reply(&mail, tally.total).await?;
    }
}

#[role]
async fn carrier_with_lock(cx: &Ctx) -> Result<(), BoxError> {
    #[carry]
    let mut last = 0_u64;
    let total = Mutex::new(0_u64);
    loop {
        let mail = cx.receive().await?;
        last = last.max(mail.payload()?);
        *total.lock().unwrap() += last;
        let sum = *total.lock().unwrap();
        cx.reply(&mail, sum).await?;
    }
}

#[role]
#[allow(non_snake_case)]
async fn oddly_named(cx: &Ctx) -> Result<(), BoxError> {
    let mut r#Total = 0_u64;
    loop {
        let mail = cx.receive().await?;
        Total += mail.payload::<u64>()?;
        cx.reply(&mail, Total).await?;
    }
}

#[role]
async fn configured(cx: &Ctx) -> Result<(), BoxError> {
    #[cfg(test)]
    let mut total = 0_u64;
    #[cfg(not(test))]
    let total = 0_u64;
    loop {
        let mail = cx.receive().await?;
        total += mail.payload::<u64>()?;
        cx.reply(&mail, total).await?;
    }
}

#[role]
async fn locked_task(total: Mutex<Option<u64>>, cx: &Ctx) -> Result<(), BoxError> {
    loop {
        let mail = cx.receive().await?;
        *total.lock().unwrap().get_or_insert(0) += mail.payload::<u64>()?;
        let sum = *total.lock().unwrap();
        cx.reply(&mail, sum).await?;
    }
}

fn stored(store: &Memory) -> SwarmBuilder {
    builder(&Ledger::default())
        .roles(roles![
            stateless,
            carrier,
            summer,
            locker,
            by_macro,
            set_once,
            skipper,
            carrier_with_lock
        ])
        .roles(roles![oddly_named, configured, locked_task])
        .attach(store.clone(), "s")
}

pub async fn size_of(run: &str, store: &Memory) -> usize {
    store.prune(run, store.run(run).await.unwrap().unwrap().step).await.unwrap();
    store.load(run, None).await.unwrap()[0].data.len()
}

#[tokio::test(start_paused = true)]
async fn a_loop_keeps_a_bounded_journal_unless_that_would_lose_a_variable() {
    for (role, is_bounded, last) in [
        ("stateless", true, 1),
        ("carrier", true, 301),
        ("summer", false, 301),
        ("locker", false, 301),
        ("by_macro", false, 301),
        ("set_once", false, 1),
        ("oddly_named", false, 301),
        ("configured", false, 301),
        ("locked_task", false, 301),
        ("skipper", false, 301),
        ("carrier_with_lock", false, 301),
    ] {
        let store = Memory::new();
        let swarm = stored(&store).start().await.unwrap();
        let run = named(&swarm, role, "a").await.run_id().unwrap();
        for _ in 0..300 {
            swarm.request::<u64>("a", 1).await.unwrap();
        }
        swarm.close().await;
        assert_eq!(size_of(&run, &store).await < 2000, is_bounded, "{role}");
        let swarm = stored(&store).start().await.unwrap();
        assert_eq!(swarm.request::<u64>("a", 1).await.unwrap(), last, "{role}");
    }
}

#[tokio::test(start_paused = true)]
async fn bad_mail_does_not_cost_a_role_its_sum() {
    for role in ["carrier", "summer"] {
        for swarm in [Swarm::builder().roles(roles![carrier, summer]), stored(&Memory::new())] {
            let swarm = swarm.start().await.unwrap();
            named(&swarm, role, "a").await;
            for payload in [10.into(), 20.into(), serde_json::Value::from("oops")] {
                swarm.send("a", payload).await.unwrap();
            }
            assert_eq!(swarm.request::<u64>("a", 5).await.unwrap(), 35, "{role}");
        }
    }
}

mod later {
    use super::*;

    #[role(name = "summer")]
    pub async fn now_carries(cx: &Ctx) -> Result<(), BoxError> {
        #[carry]
        let mut total = 0_u64;
        loop {
            let mail = cx.receive().await?;
            total += mail.payload::<u64>()?;
            cx.reply(&mail, total).await?;
        }
    }

    #[role(name = "carrier")]
    pub async fn no_longer_carries(cx: &Ctx) -> Result<(), BoxError> {
        loop {
            cx.reply(&cx.receive().await?, 0).await?;
        }
    }

    #[role(name = "carrier")]
    pub async fn has_no_loop(cx: &Ctx) -> Result<(), BoxError> {
        Ok(cx.reply(&cx.receive().await?, 0).await.map(drop)?)
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_release_may_begin_to_carry_a_variable_but_not_drop_one() {
    let store = Memory::new();
    let swarm = stored(&store).start().await.unwrap();
    for role in ["summer", "carrier"] {
        named(&swarm, role, role).await;
        for number in [1, 2] {
            swarm.request::<u64>(role, number).await.unwrap();
        }
    }
    swarm.close().await;
    let swarm = stored(&store)
        .roles(roles![later::now_carries, later::no_longer_carries])
        .start()
        .await
        .unwrap();
    assert_eq!(swarm.request::<u64>("summer", 4).await.unwrap(), 7);
    let refusal = swarm.request::<u64>("carrier", 4).await.unwrap_err().to_string();
    assert!(
        refusal.ends_with("the variable `total`, which is no longer marked `#[carry]`"),
        "{refusal}"
    );
    swarm.close().await;
    let swarm =
        stored(&store).roles(roles![later::now_carries, later::has_no_loop]).start().await.unwrap();
    let refusal = swarm.request::<u64>("carrier", 4).await.unwrap_err().to_string();
    assert!(refusal.ends_with("outside its main loop"), "{refusal}");
}

#[role]
async fn impatient(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    let mut count = 0;
    loop {
        let Ok(mail) = timeout(SECOND, cx.receive()).await else { continue };
        count += 1;
        let line = format!("{count} {}", mail?.json());
        let charge = async |_| {
            ledger.add(line);
            Ok::<_, String>(())
        };
        cx.step("charge", charge).await?;
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_timed_out_shifts_no_mail_in_a_replay() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let stored = stored(&store).roles(roles![impatient(ledger = ledger.clone())]);
    for name in ["ann", "bob", "cy"] {
        let swarm = stored.clone().start().await.unwrap();
        swarm.spawn_with(Spawn::new("impatient", ()).id("a").or_existing()).await.unwrap();
        sleep(SECOND * 7 / 2).await;
        swarm.send("a", name).await.unwrap();
        sleep(5 * SECOND).await;
    }
    assert_eq!(ledger.lines(), ["1 \"ann\"", "2 \"bob\"", "3 \"cy\""]);
}

#[role]
async fn fickle(#[bind] draws: &std::sync::Arc<AtomicU32>, cx: &Ctx) -> Result<(), SwarmError> {
    cx.send("e", draws.fetch_add(1, Ordering::Relaxed).to_string()).await?;
    cx.receive().await.map(drop)
}

#[role]
async fn watcher(cx: &Ctx) -> Result<bool, SwarmError> {
    let other = cx.agent("e").await?.unwrap();
    let was_alive = other.is_alive().await?;
    other.pause().await?;
    cx.receive().await?;
    Ok(was_alive)
}

#[tokio::test(start_paused = true)]
async fn a_replay_that_differs_stops_and_one_that_reads_a_handle_does_not_differ() {
    let (ledger, draws) = (Ledger::default(), std::sync::Arc::new(AtomicU32::new(0)));
    let swarm = builder(&ledger)
        .roles(roles![fickle(draws = draws), watcher])
        .attach(Memory::new(), "s")
        .start()
        .await
        .unwrap();
    let echo = named(&swarm, "echo", "e").await;
    let agents = [named(&swarm, "fickle", "f").await, named(&swarm, "watcher", "w").await];
    sleep(2 * SECOND).await;
    echo.resume().await.unwrap();
    agents[1].wake("to replay").await.unwrap();
    swarm.send("f", ()).await.unwrap();
    assert!(
        failure(&agents[0])
            .await
            .starts_with("the replay differs from its record: it makes a `send`")
    );
    assert_eq!((ledger.lines(), echo.is_paused().await.unwrap()), (vec!["e: 0".into()], false));
    echo.kill().await.unwrap();
    swarm.send("w", ()).await.unwrap();
    assert!(agents[1].join::<bool>().await.unwrap());
}

#[role]
async fn fan_out(cx: &Ctx) -> Result<Vec<String>, SwarmError> {
    let twice = async |agent: &str| {
        let first: String = cx.request(agent, format!("{agent}1")).await?;
        Ok::<_, SwarmError>(first + &cx.request::<String>(agent, format!("{agent}2")).await?)
    };
    let (slow, quick) = tokio::try_join!(twice("slow"), twice("quick"))?;
    cx.receive().await?;
    Ok(vec![slow, quick])
}

#[tokio::test(start_paused = true)]
async fn concurrent_requests_are_replayed_in_any_order() {
    let ledger = Ledger::default();
    let swarm =
        builder(&ledger).roles(roles![fan_out]).attach(Memory::new(), "s").start().await.unwrap();
    let (slow, _) = (named(&swarm, "echo", "slow").await, named(&swarm, "echo", "quick").await);
    slow.pause().await.unwrap();
    let lead = named(&swarm, "fan_out", "lead").await;
    sleep(2 * SECOND).await;
    slow.resume().await.unwrap();
    sleep(2 * SECOND).await;
    swarm.send("lead", ()).await.unwrap();
    assert_eq!(lead.join::<Vec<String>>().await.unwrap(), ["slow1slow2", "quick1quick2"]);
    assert_eq!(ledger.lines().len(), 4);
}

#[derive(State, Default, serde::Serialize, serde::Deserialize)]
struct Desk {
    mail: Option<jianmu::swarm::Mail>,
    tries: u32,
    handled: Vec<u32>,
}

/// Fails on every other call.
#[node]
fn handle_flakily(mail: &jianmu::swarm::Mail, tries: &mut u32, handled: &mut Vec<u32>) -> bool {
    *tries += 1;
    handled.extend(mail.payload::<u32>().ok().filter(|_| tries.is_multiple_of(2)));
    tries.is_multiple_of(2)
}

fn desk(is_retried: bool, store: &Memory) -> SwarmBuilder {
    use jianmu::swarm::receive_mail;
    let role = jianmu::swarm::Role::tree("desk", move |()| {
        let rounds = tree! { <Desk> repeat_forever { sequence { receive_mail() -> mail, handle_flakily(mail, &mut tries, &mut handled) } } };
        Runner::new(
            if is_retried { jianmu::tree::retry(99, rounds) } else { rounds.boxed() },
            Desk::default(),
        )
    });
    Swarm::builder().roles(role).attach(store.clone(), "s")
}

async fn handled_at_desk(swarm: &Swarm) -> Vec<u32> {
    sleep(9 * SECOND).await;
    swarm.agent("d").await.unwrap().unwrap().state::<Desk>().await.unwrap().unwrap().handled
}

#[tokio::test(start_paused = true)]
async fn a_retry_around_a_loop_gets_the_mail_of_the_round_that_failed() {
    let swarm = desk(true, &Memory::new()).start().await.unwrap();
    named(&swarm, "desk", "d").await;
    for number in 1..=3 {
        swarm.send("d", number).await.unwrap();
    }
    assert_eq!(handled_at_desk(&swarm).await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn closing_a_swarm_during_a_back_off_is_no_crash() {
    let store = Memory::new();
    let mut swarm = desk(false, &store).max_crashes(1).start().await.unwrap();
    named(&swarm, "desk", "d").await;
    swarm.send("d", 1).await.unwrap();
    for _ in 0..3 {
        sleep(Duration::from_millis(10)).await;
        swarm.close().await;
        swarm = desk(false, &store).max_crashes(1).start().await.unwrap();
    }
    assert_eq!(handled_at_desk(&swarm).await, [1]);
}
