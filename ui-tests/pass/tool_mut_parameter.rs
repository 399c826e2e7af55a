use jianmu::prelude::*;

#[tool]
fn sell(#[bind] stock: &u32) -> u32 { *stock }

pub fn main() {
    let _ = tools![sell(stock = 3_u32)];
}
