use jianmu::prelude::*;

#[derive(State)]
struct Job { urls: Vec<String>, page: Option<String>, total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        if page.is_some() { total = 1 }
    };
}
