use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
fn greet(url: &str) -> bool { url.is_empty() }

pub fn main() {
    let _ = tree! { <Job>
        greet(url)
    };
}
