use jianmu::nodes::{receive, reply};
use jianmu::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Signal, Serialize, Deserialize)]
struct Ping;

#[derive(State)]
struct Job { ping: Option<Asked<Ping>> }

pub fn main() {
    let _ = tree! { <Job> sequence { receive() -> ping, reply(to: ping, reply = ()) } };
}
