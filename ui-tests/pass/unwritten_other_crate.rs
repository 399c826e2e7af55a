use jianmu::prelude::*;

#[derive(State)]
struct Job { url: String, page: Option<String>, chat: Chat, answer: Option<String> }

#[node]
async fn fetch(url: &str) -> String { url.to_owned() }

fn support(agent: Agent) -> impl Node<Job> {
    tree! { <Job>
        sequence {
            fetch(url) -> page,
            react(&mut chat, prompt: page, agent = agent) -> answer,
        }
    }
}

pub fn main() {}
