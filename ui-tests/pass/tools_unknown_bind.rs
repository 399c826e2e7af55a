use jianmu::prelude::*;

/// Refunds an order.
#[tool]
fn refund(order: u32, #[bind] shop: &str) -> String { format!("{shop}: {order}") }

pub fn main() {
    let _ = tools![refund(shop = "Tea House")];
}
