use jianmu::prelude::*;

#[derive(State)]
struct Job {
    #[state(reset = "stpe")]
    count: u32,
}

pub fn main() {}
