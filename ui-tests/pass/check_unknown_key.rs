use jianmu::prelude::*;

#[derive(State)]
struct Job { count: u32 }

pub fn main() {
    let _ = tree! { <Job>
        check(|s| s.count > 3)
    };
}
