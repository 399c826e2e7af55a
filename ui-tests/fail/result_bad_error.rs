use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
fn probe(url: &str) -> Result<(), usize> { Err(url.len()) }

pub fn main() {
    let _ = tree! { <Job>
        probe(url)
    };
}
