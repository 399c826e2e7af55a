use jianmu::prelude::*;

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[derive(State)]
struct Job { count: u32, urls: Vec<String>, pages: Vec<String> }

pub fn main() {
    let _ = tree! { <Job>
        for_each(item in count) { fetch(url: item) } -> pages
    };
}
