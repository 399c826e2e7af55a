use jianmu::prelude::*;

fn today() -> u32 { 1 }

pub fn main() {
    let _ = tools![today];
}
