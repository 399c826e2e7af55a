use jianmu::prelude::*;

#[derive(Clone)]
struct Client;

#[node]
fn fetch(url: &str, http: &Client) -> String {
    let _ = http;
    url.to_owned()
}

pub fn main() {
    let _ = nodes![fetch];
}
