use jianmu::prelude::*;

struct Robot;

impl Robot {
    #[node]
    fn ready(&self) -> bool { true }
}

pub fn main() {}
