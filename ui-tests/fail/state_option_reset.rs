use jianmu::prelude::*;

#[derive(State)]
struct Job {
    #[state(reset = "step")]
    page: Option<String>,
}

pub fn main() {}
