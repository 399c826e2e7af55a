use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, count: u32 }

#[node]
fn size(url: &str) -> u32 {
    let bytes = url.len();
    bytes as u32
}

pub fn main() {
    let _ = tree! { <Job>
        size(url) -> count
    };
}
