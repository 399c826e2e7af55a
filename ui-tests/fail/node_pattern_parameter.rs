use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
fn far((x, y): (u32, u32)) -> bool { x + y > 9 }

pub fn main() {
    let _ = tree! { <Job>
        far(point = (1, 2))
    };
}
