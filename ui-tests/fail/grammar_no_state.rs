use jianmu::prelude::*;

#[node]
async fn work() {}

pub fn main() {
    let _ = tree! { sequence { work() } };
}
