use jianmu::prelude::*;

struct User { name: String, nick: Option<String> }

#[derive(State)]
struct Job { url: String, user: Option<User> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            has(user),
            parallel {
                fetch(url) -> user.nick,
                has(user),
            },
        }
    };
}
