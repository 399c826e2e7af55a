use jianmu::prelude::*;

#[derive(State)]
struct Job { page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

pub fn main() {
    let _ = tree! { <Job>
        fetch(url = None) -> page
    };
}
