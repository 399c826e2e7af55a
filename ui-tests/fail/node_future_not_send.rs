use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String }

#[node]
async fn linger() {
    let held = std::rc::Rc::new(1);
    std::future::ready(()).await;
    drop(held);
}

pub fn main() {
    let _ = tree! { <Job>
        linger()
    };
}
