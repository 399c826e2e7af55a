use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String>, nick: Option<String> }

#[node]
async fn fetch(url: &str) -> Option<String> { Some(url.to_owned()) }

#[node]
fn show(page: &str) -> bool { !page.is_empty() }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        saga { fetch(url) -> page undo { show(page) }, fetch(url) -> nick, work() }
    };
}
