use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String> }

pub fn main() {
    let _ = tree! { <Job>
        if let Some(text) = page { text = url }
    };
}
