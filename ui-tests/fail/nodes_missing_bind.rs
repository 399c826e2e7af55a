use jianmu::prelude::*;

#[tool]
fn refund(order: u32, #[bind] limit: u32) -> u32 {
    order.min(limit)
}

pub fn main() {
    let _ = nodes![refund];
}
