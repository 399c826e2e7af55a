use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String>, answer: Option<String>, count: u32, urgent: bool }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

#[node]
fn publish(page: &str) -> bool { !page.is_empty() }

#[node]
fn bump(count: &mut u32) { *count += 1; }

#[node]
async fn work() {}

#[node]
async fn tally(count: &mut u32) { *count += 1; }

#[node]
fn is_set(flag: &bool) -> bool { *flag }

#[node]
fn clip(url: &str, limit: usize) -> String { url.chars().take(limit).collect() }

pub fn main() {
    let _ = tree! { <Job>
        sequence {
            fetch(url: ulr) -> page,
            bump(count),
            clip(url) -> _,
            retry { work() },
            parallel { bump(&mut count), tally(&mut count) },
            is_set(flag: count),
            publish(page: answer),
            wrok(),
        }
    };
}
