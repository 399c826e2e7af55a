use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
fn clip(url: &str, limit: usize) -> String { url.chars().take(limit).collect() }

pub fn main() {
    let _ = tree! { <Job>
        clip(url, limit = 80) -> page
    };
}
