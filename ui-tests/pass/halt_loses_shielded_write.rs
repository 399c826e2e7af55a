use jianmu::prelude::*;

#[derive(State)]
struct Job { is_stopped: bool, receipt: Option<u32>, total: u32 }

#[node]
async fn add(total: &mut u32) { *total += 10 }

pub fn main() {
    let _ = tree! { <Job>
        reactive_selector { sequence { check(|s| s.is_stopped), shield { total = total + 1 } }, shield { add(&mut total) } }
    };
}
