use jianmu::prelude::*;

#[derive(State)]
struct Job { total: u32 }

#[subtree]
fn descend(total: u32) { tree! { if total > 0 { descend(total: total - 1) } } }

pub fn main() {
    let _ = tree! { <Job>
        descend(total)
    };
}
