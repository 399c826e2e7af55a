use jianmu::prelude::*;

#[derive(State)]
struct Job { is_stopped: bool, receipt: Option<u32>, total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        sequence { check(|s| (match s.total { 0 => return true, total => total > 3 }) && s.receipt.is_some()), total = receipt }
    };
}
