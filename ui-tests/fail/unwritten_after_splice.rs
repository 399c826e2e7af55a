use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

pub fn main() {
    let loader = tree! { <Job> fetch(url) -> page };
    let _ = tree! { <Job>
        sequence {
            splice(loader),
            publish(page),
        }
    };
}
