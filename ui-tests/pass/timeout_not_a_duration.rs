use std::time::Duration;

use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn work() {}

pub fn main() {
    let _ = tree! { <Job>
        timeout(Duration::from_secs(5)) { work() }
    };
}
