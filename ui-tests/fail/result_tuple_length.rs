use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String>, count: u32 }

#[node]
fn split(url: &str) -> (String, u32) { (url.to_owned(), 80) }

pub fn main() {
    let _ = tree! { <Job>
        split(url) -> (page, count, _)
    };
}
