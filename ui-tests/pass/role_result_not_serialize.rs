use jianmu::prelude::*;

#[derive(serde::Serialize)]
struct Receipt { cents: u32 }

#[role]
fn pay(cents: u32) -> Receipt { Receipt { cents } }

pub fn main() {
    let _ = roles![pay];
}
