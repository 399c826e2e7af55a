//! Valid programs whose names and surroundings could upset generated code.

mod generated;
mod names;
mod shadowed;

use jianmu::{Node, Runner, State, Status};

/// The state after one tick, which must succeed.
fn ticked<S: State>(tree: impl Node<S>, state: S) -> S {
    let mut runner = Runner::new(tree, state);
    assert_eq!(runner.tick(), Status::Success);
    runner.into_state()
}
