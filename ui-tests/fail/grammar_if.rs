use jianmu::prelude::*;

#[derive(State)]
struct Job { urgent: bool }

#[node]
async fn work() {}

pub fn main() {
    let _ = tree! { <Job>
        if urgent { work() }
    };
}
