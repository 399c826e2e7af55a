use jianmu::prelude::*;

#[derive(State)]
struct Job { count: u32 }

#[node]
fn add(total: &mut u32, step: u32) { *total += step; }

pub fn main() {
    let _ = tree! { <Job>
        add(total: &mut count, step = 1)
    };
}
