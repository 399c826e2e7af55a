use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String>, urgent: bool }

#[node]
async fn fetch(url: &str) -> Option<String> { Some(url.to_owned()) }

#[node]
fn show(page: &str) -> bool { !page.is_empty() }

pub fn main() {
    let _ = tree! { <Job>
        if urgent { sequence { fetch(url) -> page, show(page) } }
    };
}
