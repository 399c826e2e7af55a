use jianmu::prelude::*;

struct Robot;

#[node]
fn ready(_robot: &Robot) -> bool { true }

pub fn main() {}
