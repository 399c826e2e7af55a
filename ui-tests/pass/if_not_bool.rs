use jianmu::prelude::*;

#[derive(State)]
struct Job { total: u32 }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        if total > 0 { work() }
    };
}
