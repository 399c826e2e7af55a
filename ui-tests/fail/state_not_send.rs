use jianmu::prelude::*;

#[node]
async fn work() {}

#[derive(State)]
struct Job { name: std::rc::Rc<str> }

pub fn main() {
    let _ = tree! { <Job>
        work()
    };
}
