use jianmu::prelude::*;

#[node]
async fn work() {}

#[derive(Default)]
struct Budget(u32);

#[derive(State)]
struct Job {
    #[state(reset = "run")]
    budget: Budget,
}

pub fn main() {
    let _ = tree! { <Job>
        work()
    };
}
