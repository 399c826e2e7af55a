use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
fn probe(url: &str) -> Result<(), String> { Err(url.len().to_string()) }

pub fn main() {
    let _ = tree! { <Job>
        probe(url)
    };
}
