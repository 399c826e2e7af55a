use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, urls: Vec<String>, page: Option<String>, counts: Vec<usize> }

#[node]
async fn fetch(url: &str) -> Option<String> { Some(url.to_owned()) }

#[node]
async fn work() -> bool { true }

#[node]
fn count(page: &str) -> usize { page.len() }

pub fn main() {
    let _ = tree! { <Job>
        for_each(url in urls) { sequence { work(), count(page: url) -> return } } -> counts
    };
}
