use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn work() {}

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            wait(duration = Duration::from_secs(1)),
            work(),
        }
    };
}
