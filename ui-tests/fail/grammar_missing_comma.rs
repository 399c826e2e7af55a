use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            fetch(url) -> page
            publish(page),
        }
    };
}
