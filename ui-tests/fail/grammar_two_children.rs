use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn work() {}

#[node]
async fn online() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        retry(3) { online(), work() }
    };
}
