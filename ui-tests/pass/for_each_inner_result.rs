use jianmu::prelude::*;

#[derive(State)]
struct Job { urls: Vec<String>, pages: Option<Vec<String>> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

pub fn main() {
    let _ = tree! { <Job>
        for_each(item in urls) { fetch(url: item) } -> pages
    };
}
