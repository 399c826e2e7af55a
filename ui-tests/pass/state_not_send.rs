use jianmu::prelude::*;

#[node]
async fn work() {}

#[derive(State)]
struct Job { name: std::sync::Arc<str> }

pub fn main() {
    let _ = tree! { <Job>
        work()
    };
}
