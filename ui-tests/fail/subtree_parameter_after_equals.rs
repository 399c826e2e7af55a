use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
fn show(page: &str) -> bool { !page.is_empty() }

#[subtree]
fn greet(url: &str) { tree! { show(page = format!("at {url}")) } }

pub fn main() {
    let _ = tree! { <Job>
        greet(url)
    };
}
