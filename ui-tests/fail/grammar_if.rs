use jianmu::prelude::*;

#[derive(State)]
struct Job { urgent: bool }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        if urgent { work(), work() }
    };
}
