use jianmu::prelude::*;

struct Address { city: String }

#[tool]
fn ship(to: Address) -> String { to.city }

pub fn main() {
    let _ = tools![ship];
}
