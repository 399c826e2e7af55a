use jianmu::prelude::*;

#[node]
fn rest() {}

pub fn main() {}
