//! An order that ends shipped and paid, or refunded and released, whatever happens to it.
//!
//! Usage: `cargo run --release --example orders -- [DISTURBANCES]`. It runs three orders on a worker, and then has the
//! explorer try every pair of disturbances, or as many as are given. The warehouse, the bank and the carrier are stand-ins.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jianmu::nodes::receive;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::testing::explore;
use jianmu::{BoxError, StepError, Worker};
use serde::{Deserialize, Serialize};

const MINUTE: Duration = Duration::from_secs(60);

/// The warehouse's webhook.
#[derive(Signal, Clone, Serialize, Deserialize)]
struct Packed {
    label: String,
}

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Withdrawn;

#[derive(State, Default, Serialize, Deserialize)]
struct Order {
    address: String,
    /// How long the warehouse may take to pack.
    patience: Duration,
    #[state(signal = Withdrawn)]
    withdrawn: bool,
    packed: Option<Packed>,
    tracking: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Deed {
    Reserved,
    Charged,
    Shipped,
    Refunded,
    Released,
}

/// What the warehouse, the bank and the carrier have done for one order. Each drops a call whose key it has seen.
#[derive(Clone, Default)]
struct Services(Arc<Mutex<BTreeSet<(Deed, String)>>>);

impl Services {
    async fn call(&self, deed: Deed, key: String) -> Result<String, BoxError> {
        self.0.lock().unwrap().insert((deed, key));
        Ok(format!("{deed:?}-1"))
    }

    fn deeds(&self) -> Vec<Deed> {
        self.0.lock().unwrap().iter().map(|(deed, _key)| *deed).collect()
    }
}

#[node]
async fn reserve(services: &Services, cx: &Ctx) -> Result<String, StepError> {
    cx.step("reserve", |key| services.call(Deed::Reserved, key)).idempotent().await
}

#[node]
async fn release(hold: &str, services: &Services, cx: &Ctx) -> Result<String, StepError> {
    cx.step("release", |key| services.call(Deed::Released, key)).key(hold).idempotent().await
}

/// At most once: if the bank's reply is lost, the host is asked what has happened.
#[node]
async fn charge(services: &Services, cx: &Ctx) -> Result<String, StepError> {
    cx.step("charge", |key| services.call(Deed::Charged, key)).await
}

#[node]
async fn refund(receipt: &str, services: &Services, cx: &Ctx) -> Result<String, StepError> {
    cx.step("refund", |key| services.call(Deed::Refunded, key)).key(receipt).await
}

#[node]
async fn ship(
    label: &str,
    address: &str,
    services: &Services,
    cx: &Ctx,
) -> Result<String, StepError> {
    let hand_over = async |key| match address {
        "the moon" => Err(format!("no carrier goes to {address}").into()),
        _ => services.call(Deed::Shipped, key).await,
    };
    cx.step("ship", hand_over).key(label).await
}

fn runner(services: &Services, order: Order) -> Runner<Order> {
    let tree = tree! { <Order> let hold: String; let receipt: String;
        reactive_sequence {
            check(|s| !s.withdrawn),
            saga {
                reserve(services = services.clone()) -> hold
                    undo { release(hold, services = services.clone()) -> _ },
                retry(3) { timeout(MINUTE) { charge(services = services.clone()) -> receipt } }
                    undo { refund(receipt, services = services.clone()) -> _ },
                if packed.is_none() { deadline(|s| s.patience) { receive() -> packed } },
                ship(packed.label, address, services = services.clone()) -> tracking,
            },
        }
    };
    Runner::new(tree, order)
}

fn order_to(address: &str) -> Order {
    Order { address: address.into(), patience: 3 * 24 * 60 * MINUTE, ..Order::default() }
}

fn packed() -> Packed {
    Packed { label: "A-7".into() }
}

/// Runs one order. The webhook comes before the order is ready for it, or else the order is cancelled as it waits.
async fn run(address: &str, is_cancelled: bool) -> Result<(), BoxError> {
    let services = Services::default();
    let in_worker = services.clone();
    let worker =
        Worker::new(Memory::new()).tree("order", move || runner(&in_worker, Order::default()));
    worker.submit("order", "o-17", order_to(address)).await?;
    let order = worker.handle("o-17");
    let host = async {
        if is_cancelled {
            while !services.deeds().contains(&Deed::Charged) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            order.cancel().await?;
        } else {
            order.send(packed()).await?;
        }
        Ok::<_, BoxError>(order.join().await?)
    };
    let ending = match worker.run(host).await? {
        Outcome::Failed(failure) => failure.to_string(),
        other => format!("{other:?}"),
    };
    println!("To {address}: {:?}. {ending}", services.deeds());
    Ok(())
}

/// Whether the order is shipped and paid, or else everything that was done for it has been undone. Nothing is done twice.
fn is_settled(services: &Services, _: &Order, outcome: &Outcome) -> bool {
    use Deed::{Charged, Refunded, Released, Reserved, Shipped};
    match services.deeds()[..] {
        [Reserved, Charged, Shipped] => true,
        [] | [Reserved, Released] | [Reserved, Charged, Refunded, Released] => {
            !matches!(outcome, Outcome::Succeeded)
        }
        _ => false,
    }
}

fn main() -> Result<(), BoxError> {
    let disturbances = std::env::args().nth(1).map_or(Ok(2), |count| count.parse())?;
    tokio::runtime::Runtime::new()?.block_on(async {
        run("Lisbon", false).await?;
        run("the moon", false).await?;
        run("Oslo", true).await
    })?;
    // A webhook counts as a disturbance, so parcels that are packed already give the later steps their full share.
    for (address, is_packed) in [("Lisbon", false), ("Lisbon", true), ("the moon", true)] {
        let order = || Order { packed: is_packed.then(packed), ..order_to(address) };
        let report = explore(|services: &Services| runner(services, order()))
            .may_send("the parcel is packed", packed())
            .may_send("the customer withdraws", Withdrawn)
            .at_end("shipped and paid, or refunded and released", is_settled)
            .max_disturbances(disturbances)
            .run()?;
        println!("\nTo {address}{}: {report}", if is_packed { ", packed already" } else { "" });
    }
    Ok(())
}
