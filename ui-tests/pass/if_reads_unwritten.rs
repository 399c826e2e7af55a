use jianmu::prelude::*;

#[derive(State)]
struct Job { page: Option<String> }

#[node]
async fn work() -> bool { true }

pub fn main() {
    let _ = tree! { <Job>
        if let Some(page) = page { if page.len() > 3 { work() } }
    };
}
