use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn clip(url: &str, limit: usize) -> String { url.chars().take(limit).collect() }

pub fn main() {
    let _ = tree! { <Job>
        race {
            fetch(url) -> page,
            clip(url, limit = 9) -> page,
        }
    };
}
