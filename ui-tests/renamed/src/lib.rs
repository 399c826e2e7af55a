//! Every macro, in a crate that knows jianmu as `bt` and allows no warning. Compiling is the test.
#![forbid(unsafe_code)]
#![deny(warnings, missing_docs, unused, unreachable_pub)]
#![deny(missing_debug_implementations, unused_lifetimes, unused_qualifications, unused_results)]

use std::time::Duration;

use bt::prelude::*;

/// The state.
#[derive(State, Debug)]
pub struct Job {
    urls: Vec<String>,
    pages: Option<Vec<String>>,
    user: Option<User>,
    #[state(reset = "run")]
    count: u32,
}

#[derive(Debug)]
struct User {
    name: String,
}

/// An async node.
#[node]
pub async fn fetch(url: &str, suffix: Option<&str>) -> Result<String, std::io::Error> {
    Ok(format!("{url}{}", suffix.unwrap_or_default()))
}

#[node]
fn bump(count: &mut u32, #[local] calls: &mut u32) {
    *calls += 1;
    *count += *calls;
}

mod private {
    #[bt::node]
    pub(crate) fn split<T: Clone>(value: &T) -> (T, T) {
        (value.clone(), value.clone())
    }
}

/// A subtree.
#[subtree]
pub fn load(url: &str) -> String {
    tree! { let address: String;
        sequence {
            fetch(url, suffix = None) -> address,
            fetch(url: address, suffix = "/") -> return,
        }
    }
}

/// A tool.
#[tool(idempotent)]
pub fn greet(
    /** Whom to greet. */
    name: &str,
    #[bind] greeting: &str,
) -> String {
    format!("{greeting}, {name}")
}

/// A list of tools.
pub fn all_tools() -> bt::tool::ToolSet {
    tools![greet(greeting = "Hello")]
}

/// A tree with most forms.
pub fn job() -> impl Node<Job> {
    tree! { <Job>
        reactive_sequence {
            check(|s| s.count < 9),
            sequence {
                for_each(url in urls, limit = 2) { load(url) } -> pages,
                has(user),
                parallel { load(url: user.name) -> _, private::split(value: count) -> (_, _) },
                match count {
                    0 => retry(2) { bump(&mut count) },
                    _ => timeout(Duration::from_secs(1)) { invert { has(pages) } },
                },
            },
        }
    }
}
