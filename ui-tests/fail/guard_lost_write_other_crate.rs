use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, chat: Chat, answer: Option<String> }

#[node]
fn forget(chat: &mut Chat) { *chat = Chat::default(); }

fn support(agent: Agent) -> impl Node<Job> {
    tree! { <Job>
        reactive_sequence {
            forget(&mut chat),
            react(&mut chat, prompt: url, agent = agent) -> answer,
        }
    }
}

pub fn main() {}
