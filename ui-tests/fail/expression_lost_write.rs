use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> Option<String> { Some(url.to_owned()) }

pub fn main() {
    let _ = tree! { <Job>
        reactive_sequence { url = String::new(), fetch(url: url.trim()) -> url }
    };
}
