use jianmu::prelude::*;

#[derive(State)]
struct Job { page: Option<String> }

pub fn main() {
    let _ = tree! { <Job>
        has(pgae)
    };
}
