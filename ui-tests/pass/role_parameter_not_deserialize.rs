use jianmu::prelude::*;

#[derive(serde::Deserialize)]
struct Order { cents: u32 }

#[role]
fn pay(order: Order) -> u32 { order.cents }

pub fn main() {
    let _ = roles![pay];
}
