use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            fetch(url) -> pgae,
        }
    };
}
