use jianmu::nodes::receive;
use jianmu::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Note(String);

#[derive(State)]
struct Job {
    #[state(signal = Note)]
    notes: Vec<Note>,
    next: Option<String>,
}

#[node]
async fn file(notes: &mut Vec<Note>) { notes.clear(); }

pub fn main() {
    let _ = tree! { <Job> file(&mut notes) };
    let _ = tree! { <Job> receive() -> next };
}
