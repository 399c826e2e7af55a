use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node(nmae = "pause")]
fn rest() {}

pub fn main() {
    let _ = tree! { <Job>
        rest()
    };
}
