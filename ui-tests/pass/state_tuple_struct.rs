use jianmu::prelude::*;

#[derive(State)]
struct Job { count: u32 }

pub fn main() {}
