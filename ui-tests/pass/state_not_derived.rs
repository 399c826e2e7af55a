use jianmu::prelude::*;

#[node]
fn bump(count: &mut u32) { *count += 1; }

#[derive(State)]
struct Job { count: u32 }

pub fn main() {
    let tree = tree! { <Job> bump(&mut count) };
    let _ = Runner::new(tree, Job { count: 0 });
}
