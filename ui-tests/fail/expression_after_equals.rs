use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

#[node]
fn show(page: &str) -> bool { !page.is_empty() }

pub fn main() {
    let _ = tree! { <Job>
        show(page = format!("got {url}"))
    };
}
