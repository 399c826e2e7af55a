//! Signals, and the handle of a stored run.

mod handle;
mod kill;
mod replies;
mod runner;
mod worker;

use jianmu::nodes::{receive, reply};
use jianmu::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Signal, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packed {
    pub label: String,
}

#[derive(Signal, Clone, Debug, Serialize, Deserialize)]
pub struct Withdrawn;

#[derive(Signal, Clone, Debug, Serialize, Deserialize)]
#[signal(reply = u64)]
pub struct Add(pub u64);

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Stranger;

pub fn packed(label: &str) -> Packed {
    Packed { label: label.into() }
}

#[derive(State, Default, Serialize, Deserialize)]
pub struct Order {
    pub packed: Option<Packed>,
    #[state(signal = Withdrawn)]
    pub withdrawn: bool,
    pub add: Option<Asked<Add>>,
    pub total: u64,
}

#[node]
fn add_up(add: &Asked<Add>, total: &mut u64) {
    *total += add.0;
}

#[node]
fn stands(withdrawn: bool) -> Result<(), &'static str> {
    if withdrawn { Err("it was withdrawn") } else { Ok(()) }
}

/// Waits for its parcel, unless it is withdrawn.
fn order() -> Runner<Order> {
    Runner::new(
        tree! { <Order> reactive_sequence { stands(withdrawn), receive() -> packed } },
        Order::default(),
    )
}

/// Replies to each number with the sum so far.
fn till() -> Runner<Order> {
    let tree = tree! { <Order>
        repeat_forever { sequence { receive() -> add, add_up(add, &mut total), reply(to: add, reply: total) } }
    };
    Runner::new(tree, Order::default())
}
