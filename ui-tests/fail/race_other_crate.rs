use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, chat: Chat, answer: Option<String> }

fn support(agent: Agent) -> impl Node<Job> {
    tree! { <Job>
        parallel {
            react(&mut chat, prompt: url, agent = agent.clone()) -> answer,
            react(&mut chat, prompt: url, agent = agent) -> _,
        }
    }
}

pub fn main() {}
