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

#[node]
async fn read(note: &Note) { let _ = &note.0; }

pub fn main() {
    let _ = tree! { <Job> file(&mut notes) };
    let _ = tree! { <Job> receive() -> next };
    let _ = tree! { <Job> sequence { for_each(note in notes) { read(note) }, notes = Vec::new() } };
}
