//! The tree language and the runner.

mod allocations;
mod forms;
mod guards;
mod ports;
mod py_trees;
mod runner;
mod subtrees;
mod waking;
