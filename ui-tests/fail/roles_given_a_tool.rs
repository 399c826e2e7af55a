use jianmu::prelude::*;

#[tool]
fn today() -> u32 { 1 }

pub fn main() {
    let _ = roles![today];
}
