use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
fn pace(#[local] steps: &mut u32) { *steps += 1; }

pub fn main() {
    let _ = tree! { <Job>
        pace()
    };
}
