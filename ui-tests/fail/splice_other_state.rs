use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn work() {}

pub fn main() {
    let other = tree! { <()> work() };
    let _ = tree! { <Job>
        splice(other)
    };
}
