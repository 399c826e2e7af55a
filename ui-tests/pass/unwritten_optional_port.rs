use jianmu::prelude::*;

#[derive(State)]
struct Job { page: Option<String> }

#[node]
fn greet(page: Option<&str>) { let _ = page; }

pub fn main() {
    let _ = tree! { <Job>
        greet(page)
    };
}
