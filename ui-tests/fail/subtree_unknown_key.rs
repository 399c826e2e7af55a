use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

#[subtree]
fn load(url: &str) {
    tree! { let page: String;
        sequence { fetch(url) -> pgae, publish(page) }
    }
}

pub fn main() {
    let _ = tree! { <Job>
        load(url)
    };
}
