use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

#[node]
async fn work() {}

#[node]
fn clip(url: &str, limit: usize) -> String { url.chars().take(limit).collect() }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            selector { fetch(url) -> page, work() },
            publish(page),
        }
    };
}
