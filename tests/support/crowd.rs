//! A large tree for Studio to follow.

use jianmu::prelude::*;
use serde::Serialize;

#[derive(State, Default, Serialize)]
pub struct Crowd {
    pub frame: usize,
}

/// 1,000 nodes, all of which are ticked every time. A tenth of them change with each frame.
pub fn crowd() -> Runner<Crowd> {
    use jianmu::tree::{condition, force_success, leaf, reactive_sequence};
    let guard = |n: usize| {
        force_success(condition(format!("guard {n}"), move |it: &Crowd| {
            !(it.frame + n).is_multiple_of(10)
        }))
    };
    let work = leaf("work", |crowd: &mut Crowd| {
        crowd.frame += 1;
        Status::Running
    });
    Runner::new(reactive_sequence((0..499).map(guard).chain([work])), Crowd::default())
}
