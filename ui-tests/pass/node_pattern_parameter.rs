use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
fn far(point: (u32, u32)) -> bool { point.0 + point.1 > 9 }

pub fn main() {
    let _ = tree! { <Job>
        far(point = (1, 2))
    };
}
