use jianmu::prelude::*;

#[derive(State)]
struct Job {}

#[node]
async fn work() -> bool { true }

#[subtree]
fn again(body: impl Node) { tree! { retry(2) { body() } } }

pub fn main() {
    let _ = tree! { <Job>
        again { work() }
    };
}
