//! Prints the table of `docs/performance.md`. Arguments choose parts of it, such as `ticks` or `http`.
//!
//! Each row checks that all its contenders did the same work.

mod build;
mod children;
mod durable;
mod http;
mod mail;
mod model_server;
mod rally;
mod rig_agent;
mod rounds;
mod steps;
mod stored_trees;
mod table;
mod ticks;
mod trees;

use jianmu::BoxError;

type Part = fn() -> Result<(), BoxError>;

const PARTS: [(&str, Part); 7] = [
    ("ticks", ticks::rows),
    ("rounds", rounds::rows),
    ("http", http::rows),
    ("steps", steps::rows),
    ("durable", durable::rows),
    ("mail", mail::rows),
    ("build", build::rows),
];

fn main() -> Result<(), BoxError> {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    if chosen == [model_server::SERVE] {
        return model_server::serve();
    }
    if let Some(unknown) = chosen.iter().find(|word| PARTS.iter().all(|(name, _)| name != word)) {
        let names = PARTS.map(|(name, _)| name).join(", ");
        return Err(format!("there is no part `{unknown}`; the parts are {names}").into());
    }
    println!("{}", table::HEAD);
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    PARTS.iter().filter(|(name, _)| is_chosen(name)).try_for_each(|(_, rows)| rows())
}
