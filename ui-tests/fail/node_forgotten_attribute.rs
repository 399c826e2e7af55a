use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

fn shout(url: &str) -> String { url.to_uppercase() }

pub fn main() {
    let _ = tree! { <Job>
        shout(url) -> page
    };
}
