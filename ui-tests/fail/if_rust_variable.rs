use jianmu::prelude::*;

#[derive(State)]
struct Job { total: u32 }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let least = 3;
    let _ = tree! { <Job>
        if total > least { work() }
    };
}
