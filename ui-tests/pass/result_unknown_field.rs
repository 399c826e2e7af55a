use jianmu::prelude::*;

#[derive(State)]
struct Job { nick: Option<String> }

struct User { name: String, age: u32 }

#[node]
fn find() -> User { User { name: "Ada".into(), age: 36 } }

pub fn main() {
    let _ = tree! { <Job>
        find() -> User { name: nick, .. }
    };
}
