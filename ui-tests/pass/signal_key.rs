use jianmu::nodes::receive;
use jianmu::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Signal, Clone, Serialize, Deserialize)]
struct Note(String);

#[derive(State)]
struct Job {
    #[state(signal = Note)]
    notes: Vec<Note>,
    next: Option<Note>,
}

#[node]
fn file(notes: &mut Vec<Note>) { notes.clear(); }

#[node]
async fn read(note: &Note) { let _ = &note.0; }

pub fn main() {
    let _ = tree! { <Job> file(&mut notes) };
    let _ = tree! { <Job> receive() -> next };
    let _ = tree! { <Job> sequence { let batch = notes; notes = Vec::new(), for_each(note in batch) { read(note) } } };
}
