use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String>, count: u32 }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn bump(count: &mut u32) { *count += 1; }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            bump(&mut count),
            fetch(url) -> page,
        }
    };
}
