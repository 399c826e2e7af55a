use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> Option<String> { Some(url.to_owned()) }

#[node]
fn show(page: &str) -> bool { !page.is_empty() }

#[subtree]
fn maybe(body: impl Node) { tree! { force_success { body() } } }

pub fn main() {
    let _ = tree! { <Job>
        sequence { maybe() { fetch(url) -> page }, show(page) }
    };
}
