use jianmu::prelude::*;

#[derive(State)]
struct Job { chat: Chat, second: Chat, agent: Agent }

pub fn main() {
    let _ = tree! { <Job>
        #[shared(chat)] parallel {
            react(&mut chat, prompt = "Pay Ann.", agent) -> _,
            react(&mut chat, prompt = "Pay Bob.", agent) -> _,
        }
    };
}
