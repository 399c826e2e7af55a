use jianmu::prelude::*;

#[derive(State)]
struct Job { tries: u32 }

#[node]
async fn work() -> bool { true }

#[subtree]
fn patiently(tries: u32) { tree! { retry(tries) { work() } } }

pub fn main() {
    let _ = tree! { <Job>
        patiently(tries)
    };
}
