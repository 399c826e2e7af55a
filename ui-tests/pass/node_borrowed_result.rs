use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
fn trim(url: &str) -> String { url.trim().to_owned() }

pub fn main() {
    let _ = tree! { <Job>
        trim(url) -> page
    };
}
