use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, urls: Vec<String>, page: Option<String> }

#[node]
async fn fetch(url: &str) -> Option<String> { Some(url.to_owned()) }

#[node]
fn show(page: &str) -> bool { !page.is_empty() }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        for_each(url in urls, limit = 2) { sequence { fetch(url) -> page, work(), show(page) } }
    };
}
