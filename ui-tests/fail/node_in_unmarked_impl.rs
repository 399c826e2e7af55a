use jianmu::prelude::*;

#[derive(State)]
struct Job {}

struct Api;

impl Api {
    #[node]
    fn get() {}
}

pub fn main() {
    let _ = tree! { <Job>
        Api::get()
    };
}
