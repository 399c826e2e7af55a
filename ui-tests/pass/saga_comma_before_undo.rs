use jianmu::prelude::*;

#[derive(State)]
struct Job {}

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        saga { work() undo { work() } }
    };
}
