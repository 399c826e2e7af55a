//! The test suite: one binary, a module for each subject.

mod agent;
mod cli;
mod cluster;
mod conversation;
mod deploy;
mod durable;
mod effects;
mod engine;
mod examples;
mod explore;
mod floors;
mod language;
mod mcp;
mod model;
mod observe;
mod python;
mod serve;
mod signals;
mod skill;
mod store;
mod support;
mod swarm;
mod syntax;
mod tools;
