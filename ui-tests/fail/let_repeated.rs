use jianmu::prelude::*;

#[derive(State)]
struct Job { total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        sequence { let sum = total; let sum = sum + 1; total = sum }
    };
}
