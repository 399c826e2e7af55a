use jianmu::prelude::*;

#[derive(State)]
struct Job { count: u32 }

#[node]
fn bump(count: &mut u32) { *count += 1; }

#[node]
async fn tally(count: &mut u32) { *count += 1; }

#[subtree]
fn audit(count: &mut u32) {
    tree! {
        tally(&mut count)
    }
}

pub fn main() {
    let _ = tree! { <Job>
        reactive_sequence {
            bump(&mut count),
            audit(&mut count),
        }
    };
}
