use jianmu::prelude::*;

#[derive(State)]
struct Job { urgent: bool }

#[node]
fn is_set(flag: &bool) -> bool { *flag }

pub fn main() {
    let _ = tree! { <Job>
        is_set(urgent)
    };
}
