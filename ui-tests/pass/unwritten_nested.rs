use jianmu::prelude::*;

struct User { name: String, nick: Option<String> }

#[derive(State)]
struct Job { user: Option<User> }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            has(user.nick),
            publish(page: user.nick),
        }
    };
}
