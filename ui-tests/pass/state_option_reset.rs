use jianmu::prelude::*;

#[derive(State)]
struct Job {
    #[state(reset = "run")]
    page: Option<String>,
}

pub fn main() {}
