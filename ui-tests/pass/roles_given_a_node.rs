use jianmu::prelude::*;

#[role]
fn today() -> u32 { 1 }

pub fn main() {
    let _ = roles![today];
}
