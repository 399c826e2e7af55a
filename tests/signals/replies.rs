//! A reply reaches the sender of its own signal.

use std::time::Duration;

use jianmu::nodes::{receive, reply};
use jianmu::prelude::*;
use jianmu::store::{Memory, StoreError};
use jianmu::{SignalError, Worker};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Add;

#[derive(Signal, Clone, Serialize, Deserialize)]
#[signal(reply = u64)]
struct SetLimit(u64);

#[derive(State, Default, Serialize, Deserialize)]
struct Table {
    first: Option<Asked<Add>>,
    second: Option<Asked<Add>>,
    #[state(signal = SetLimit)]
    limit: Option<Asked<SetLimit>>,
    stranger: Option<other::Add>,
    tries: u64,
}

mod other {
    #[derive(jianmu::Signal, serde::Serialize, serde::Deserialize)]
    pub struct Add(pub u64);
}

#[node]
fn cap(first: &mut Asked<Add>, tries: &mut u64) {
    first.0 = 0;
    *tries += 1;
}

#[node]
fn is_second_try(tries: u64) -> bool {
    tries == 2
}

#[tokio::test(start_paused = true)]
async fn equal_or_changed_requests_get_their_own_replies_under_a_retry_and_across_parking() {
    let worker = Worker::new(Memory::new()).keep_finished(Duration::ZERO).tree("table", || {
        let tree = tree! { <Table> sequence {
            retry(2) { sequence {
                receive() -> first,
                receive() -> second,
                cap(&mut first, &mut tries),
                reply(to: first, reply: tries),
                is_second_try(tries),
            } },
            reply(to: second, reply = 99),
        } };
        Runner::new(tree, Table::default())
    });
    worker.submit("table", "t", Table::default()).await.unwrap();
    let run = worker.handle("t");
    let later = async {
        sleep(Duration::from_secs(9)).await;
        run.request(Add(5)).await
    };
    let (first, second) = worker.run(async { tokio::join!(run.request(Add(5)), later) }).await;
    assert_eq!((first.unwrap(), second.unwrap()), (1, 99));
}

#[tokio::test]
async fn a_request_that_sets_a_key_gets_its_reply() {
    let tree = tree! { <Table> sequence { has(limit), reply(to: limit, reply = 7) } };
    let mut runner = Runner::new(tree, Table::default());
    let handle = runner.handle();
    let (limit, _) = tokio::join!(biased; handle.request(SetLimit(9)), runner.run());
    assert_eq!(limit.unwrap(), 7);
}

#[tokio::test]
async fn a_name_that_two_types_share_is_refused() {
    let tree = tree! { <Table> sequence { receive() -> stranger, receive() -> first } };
    let refusal = Runner::new(tree, Table::default()).send(Add(1)).await.unwrap_err();
    assert!(matches!(&refusal, StoreError::Signal(SignalError::Ambiguous(name)) if name == "Add"));
}

#[tokio::test(start_paused = true)]
async fn the_sender_of_a_signal_that_the_host_drops_is_told() {
    let worker = Worker::new(Memory::new()).tree("table", || {
        let tree = tree! { <Table> repeat_forever { reactive_selector {
            sequence { check(|s| s.limit.is_some() && s.tries == 0), tries = 1 },
            sequence { receive() -> first, jianmu::nodes::wait(duration = Duration::from_secs(9)), reply(to: first, reply = 1) },
        } } };
        Runner::new(tree, Table::default())
    });
    worker.submit("table", "t", Table::default()).await.unwrap();
    let run = worker.handle("t");
    let host = async {
        sleep(Duration::from_secs(1)).await;
        run.send(SetLimit(1)).await.unwrap();
        sleep(Duration::from_secs(60)).await;
        let [request] = run.requests().await.unwrap().try_into().unwrap();
        run.resolve(request.id(), Answer::Deny("too late".into())).await.unwrap();
    };
    let asked = tokio::time::timeout(Duration::from_secs(600), run.request(Add(1)));
    let (reply, ()) = worker.run(async { tokio::join!(asked, host) }).await;
    assert!(matches!(reply, Ok(Err(StoreError::Signal(SignalError::Dropped(_))))), "{reply:?}");
}
