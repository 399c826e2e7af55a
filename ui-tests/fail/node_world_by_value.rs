use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
fn look(#[world] light: u32) -> bool { light.count_ones() > 0 }

pub fn main() {
    let _ = tree! { <Job>
        look()
    };
}
