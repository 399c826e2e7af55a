use jianmu::nodes::clear;
use jianmu::prelude::*;

#[derive(State)]
struct Job { is_stopped: bool, receipt: Option<u32>, total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            reactive_selector {
                sequence { check(|s| s.is_stopped), receipt = 0 },
                sequence { shield { clear(key: &mut receipt) }, receipt = 2 },
            },
            total = receipt,
        }
    };
}
