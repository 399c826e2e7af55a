use jianmu::prelude::*;

#[node]
fn today() -> u32 { 1 }

pub fn main() {
    let _ = roles![today];
}
