use jianmu::prelude::*;

#[node]
fn bump(count: &mut u32) { *count += 1; }

#[node]
async fn work() {}

#[derive(State)]
struct Job { count: u32 }

pub fn main() {
    let _ = tree! { <Job> sequence { bump(&mut count), work() } };
}
