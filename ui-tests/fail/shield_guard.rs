use jianmu::prelude::*;

#[derive(State)]
struct Job {}

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        reactive_sequence { shield { work() }, work() }
    };
}
