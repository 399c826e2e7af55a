use jianmu::prelude::*;

#[derive(State)]
struct Job { urls: Vec<String>, page: Option<String>, total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        saga { total = urls.len() as u32 undo { page = urls.concat() }, urls = Vec::new() }
    };
}
