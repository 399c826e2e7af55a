use jianmu::prelude::*;

#[node]
struct Rest;

pub fn main() {}
