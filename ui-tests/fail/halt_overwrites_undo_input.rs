use jianmu::nodes::wait_forever;
use jianmu::prelude::*;

#[derive(State)]
struct Job { is_stopped: bool, receipt: Option<u32>, total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        reactive_selector {
            sequence { check(|s| s.is_stopped), receipt = 0 },
            saga { receipt = 17 undo { total = receipt }, wait_forever() },
        }
    };
}
