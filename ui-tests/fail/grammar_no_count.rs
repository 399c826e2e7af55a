use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn work() {}

pub fn main() {
    let _ = tree! { <Job>
        retry { work() }
    };
}
