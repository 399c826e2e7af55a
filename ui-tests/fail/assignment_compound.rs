use jianmu::prelude::*;

#[derive(State)]
struct Job { total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        total += 1
    };
}
