use jianmu::prelude::*;

#[derive(Debug)]
struct Page;

#[node]
fn fetch() -> Page {
    Page
}

pub fn main() {
    let _ = nodes![fetch];
}
