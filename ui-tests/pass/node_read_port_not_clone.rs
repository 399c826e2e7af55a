use jianmu::prelude::*;

#[derive(Clone)]
struct Draft(u32);

#[derive(State)]
struct Job { draft: Draft }

#[node]
async fn send(draft: &Draft) -> bool { draft.0 > 0 }

pub fn main() {
    let _ = tree! { <Job>
        send(draft)
    };
}
