use jianmu::prelude::*;

enum Topic { Bill, Bug }

#[derive(State)]
struct Job { topic: Topic }

#[node]
async fn work() {}

#[node]
async fn online() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        match topic {
            Topic::Bill => work(),
            Topic::Bug => online(),
        }
    };
}
