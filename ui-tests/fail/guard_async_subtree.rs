use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn work() {}

#[node]
async fn online() -> bool { true }

#[subtree]
fn connected() {
    tree! {
        retry(3) { online() }
    }
}

pub fn main() {
    let _ = tree! { <Job>
        reactive_sequence {
            connected(),
            work(),
        }
    };
}
