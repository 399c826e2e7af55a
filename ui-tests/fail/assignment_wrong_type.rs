use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        total = url.len()
    };
}
