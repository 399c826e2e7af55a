use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
async fn work() {}

#[node]
fn clip(url: &str, limit: usize) -> String { url.chars().take(limit).collect() }

#[subtree]
fn load(url: &str) -> String {
    tree! {
        selector { fetch(url) -> return, clip(url, limit = 9) -> return }
    }
}

pub fn main() {
    let _ = tree! { <Job>
        load(url) -> page
    };
}
