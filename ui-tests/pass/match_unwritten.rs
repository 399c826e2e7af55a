use jianmu::prelude::*;

#[derive(State)]
struct Job { page: Option<String> }

#[node]
async fn work() {}

#[node]
async fn online() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        match page {
            Some(_) => work(),
            _ => online(),
        }
    };
}
