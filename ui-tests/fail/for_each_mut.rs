use jianmu::prelude::*;

#[derive(State)]
struct Job { urls: Vec<String> }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

#[node]
fn bump(count: &mut u32) { *count += 1; }

pub fn main() {
    let _ = tree! { <Job>
        for_each(item in urls) { bump(&mut count) }
    };
}
