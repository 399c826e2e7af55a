use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[derive(Default)]
struct Path(u32);

#[node]
fn pace(#[local] path: &mut Path) { path.0 += 1; }

pub fn main() {
    let _ = tree! { <Job>
        pace()
    };
}
