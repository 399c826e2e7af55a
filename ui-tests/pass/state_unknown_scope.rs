use jianmu::prelude::*;

#[derive(State)]
struct Job {
    #[state(reset = "step")]
    count: u32,
}

pub fn main() {}
