use jianmu::prelude::*;

#[derive(State)]
struct Job { page: Option<String> }

#[node]
fn show(page: &str) -> bool { !page.is_empty() }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        if let Some(text) = page { sequence { work(), show(page: text) } }
    };
}
