use jianmu::prelude::*;

#[derive(State)]
struct Job { urgent: bool }

#[node]
async fn work() {}

#[node]
fn is_set(flag: &bool) -> bool { *flag }

#[node]
async fn online() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        reactive_selector {
            online(),
            work(),
        }
    };
}
