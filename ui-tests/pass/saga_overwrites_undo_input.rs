use jianmu::prelude::*;

#[derive(State)]
struct Job { urls: Vec<String>, page: Option<String>, total: u32 }

pub fn main() {
    let _ = tree! { <Job>
        sequence { let old = urls; saga { total = old.len() as u32 undo { page = old.concat() }, urls = Vec::new() } }
    };
}
