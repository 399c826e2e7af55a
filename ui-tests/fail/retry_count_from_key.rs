use jianmu::prelude::*;

#[derive(State)]
struct Job { tries: u32 }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        retry(tries) { work() }
    };
}
