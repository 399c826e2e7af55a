use jianmu::prelude::*;

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[derive(State)]
struct Job { urls: Vec<String>, page: String, pages: Vec<String> }

pub fn main() {
    let _ = tree! { <Job>
        for_each(item in urls) { fetch(url: item) } -> page
    };
}
