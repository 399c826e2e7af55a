use jianmu::prelude::*;

#[derive(State)]
struct Job { count: u32 }

#[node]
fn part() -> impl Node<Job> { tree! { <Job> check(|s| s.count > 0) } }

pub fn main() {}
