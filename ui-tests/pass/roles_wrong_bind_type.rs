use jianmu::prelude::*;

#[role]
fn greet(name: &str, #[bind] times: usize) -> String { name.repeat(times) }

pub fn main() {
    let _ = roles![greet(times = 2)];
}
