use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[subtree]
async fn load(url: &str) -> String {
    tree! {
        fetch(url) -> return
    }
}

pub fn main() {
    let _ = tree! { <Job>
        load(url) -> page
    };
}
