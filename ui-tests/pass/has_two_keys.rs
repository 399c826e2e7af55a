use jianmu::prelude::*;

#[derive(State)]
struct Job { page: Option<String>, answer: Option<String> }

pub fn main() {
    let _ = tree! { <Job>
        sequence { has(page), has(answer) }
    };
}
