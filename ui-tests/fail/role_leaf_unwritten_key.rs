use jianmu::prelude::*;

#[derive(State)]
struct Job { topic: String, draft: Option<String> }

#[role]
async fn write(topic: &str) -> String { topic.to_owned() }

#[role]
async fn review(draft: &str) { let _ = draft; }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            review(draft),
            write(topic) -> draft,
        }
    };
}
