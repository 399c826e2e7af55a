use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn work() {}

pub fn main() {
    let other = tree! { <Job> work() };
    let _ = tree! { <Job>
        splice(other)
    };
}
