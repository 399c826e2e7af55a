use jianmu::prelude::*;

struct Order { cents: u32 }

#[role]
fn pay(order: Order) -> u32 { order.cents }

pub fn main() {
    let _ = roles![pay];
}
