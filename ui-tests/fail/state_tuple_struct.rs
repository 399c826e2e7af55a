use jianmu::prelude::*;

#[derive(State)]
struct Job(u32);

pub fn main() {}
