use jianmu::prelude::*;

#[derive(State)]
struct Job {}

#[node]
async fn work() -> bool { true }

#[subtree]
fn maybe(body: impl Node) { tree! { force_success { body() } } }

pub fn main() {
    let _ = tree! { <Job>
        maybe()
    };
}
