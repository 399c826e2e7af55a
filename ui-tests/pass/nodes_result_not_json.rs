use jianmu::prelude::*;

#[derive(serde::Serialize)]
struct Page;

#[node]
fn fetch() -> Page {
    Page
}

pub fn main() {
    let _ = nodes![fetch];
}
