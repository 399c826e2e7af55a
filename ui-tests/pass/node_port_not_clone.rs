use jianmu::prelude::*;

#[derive(Clone)]
struct Draft(u32);

#[derive(State)]
struct Job { draft: Draft }

#[node]
async fn send(draft: &mut Draft) { draft.0 += 1; }

pub fn main() {
    let _ = tree! { <Job>
        send(&mut draft)
    };
}
