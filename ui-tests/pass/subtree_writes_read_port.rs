use jianmu::prelude::*;

#[derive(State)]
struct Job { count: u32 }

#[node]
fn bump(count: &mut u32) { *count += 1; }

#[subtree]
fn twice(count: &mut u32) {
    tree! {
        repeat(2) { bump(&mut count) }
    }
}

pub fn main() {
    let _ = tree! { <Job>
        twice(&mut count)
    };
}
