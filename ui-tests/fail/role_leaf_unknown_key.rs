use jianmu::prelude::*;

#[derive(State)]
struct Job { topic: String, draft: Option<String> }

#[role]
async fn write(topic: &str) -> String { topic.to_owned() }

pub fn main() {
    let _ = tree! { <Job> write(topic: subject) -> draft };
}
