use jianmu::agent::{conversation, respond};
use jianmu::model::Scripted;
use jianmu::prelude::*;

#[derive(State)]
struct Support { customer: Option<String>, chat: Chat }

/// Gives the balance.
#[tool]
fn balance(#[bind] customer: &str) -> usize { customer.len() }

fn clerk(customer: &str) -> Agent {
    Agent::new(Scripted::new()).tools(tools![balance(customer = customer.to_owned())])
}

pub fn main() {
    let _ = tree! { <Support>
        conversation(&mut chat) { sequence { has(customer), respond(&mut chat, agent: clerk(&customer)) -> _ } }
    };
}
