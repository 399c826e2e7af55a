use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
fn clip(url: &str, limit: usize) -> String { url.chars().take(limit).collect() }

#[subtree]
fn load(url: &str) -> String {
    let limit = 80 +;
    tree! { clip(url, limit = limit) -> return }
}

pub fn main() {
    let _ = tree! { <Job>
        load(url) -> page
    };
}
