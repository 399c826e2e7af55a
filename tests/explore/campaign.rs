//! Seeded random trees, each explored and held to the oracle. `JIANMU_TREES` sets their seeds, as in `0..500`.

use jianmu::prelude::*;
use jianmu::testing::{Counterexample, Report, explore};
use jianmu::tree as build;

use super::SECOND;
use super::grow::Grower;
use super::oracle::{Job, World};

/// The fewest schedules that a tree gets.
const SCHEDULES: usize = 100;

/// A random tree and then an effect, so that every tree has one, and meets what its first part left open.
fn grow(seed: u64, world: &World) -> (BoxNode<Job>, String) {
    let mut grower = Grower::new(seed, world, SECOND, true);
    let tree = build::sequence([build::force_success(grower.tree(4)), grower.effect()]);
    (tree, grower.shape)
}

/// The next release has the same tree inside a loop, between two new nodes.
fn reshaped(seed: u64, world: &World) -> Runner<Job> {
    let added = |name| build::leaf(name, |_| Status::Success);
    let tree =
        build::sequence([added("first"), build::repeat(1, grow(seed, world).0), added("last")]);
    Runner::new(tree, Job::default())
}

fn explore_tree(seed: u64, max_disturbances: usize) -> Result<Report, Counterexample> {
    explore(|world: &World| Runner::new(grow(seed, world).0, Job::default()))
        .may_deploy(|world| reshaped(seed, world))
        .may("the job is held", |job| job.is_held = true)
        .answers("confirm", [true, false])
        .always("no work is charged twice", |world, _| world.repeated() == 0)
        .always("no node succeeds without its own effect", |world, _| world.lost() == 0)
        .at_end("each piece of work has one key", |world, _, _| world.are_keys_right())
        .at_end("a saga's step is kept or undone", |world, _, _| world.are_sagas_whole())
        .max_disturbances(max_disturbances)
        .max_schedules(SCHEDULES)
        .random_schedules(SCHEDULES)
        .seed(seed)
        .run()
}

#[test]
fn random_trees_keep_the_rules_on_effects() {
    let seeds = std::env::var("JIANMU_TREES").unwrap_or("0..40".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    let (mut trees, mut schedules, mut fewest, mut faults) = (0, 0, usize::MAX, Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        trees += 1;
        // Half of the trees get the schedules with the fewest disturbances, and half get random ones.
        match explore_tree(seed, if seed % 2 == 0 { 2 } else { 0 }) {
            Ok(report) => {
                schedules += report.schedules();
                fewest = fewest.min(report.schedules());
            }
            Err(found) => {
                faults.push(format!("tree {seed}: {}\n{found}", grow(seed, &World::default()).1))
            }
        }
    }
    println!(
        "{trees} trees, {schedules} schedules, {fewest} at the fewest, {} faults",
        faults.len()
    );
    faults.sort_by_key(String::len);
    assert!(faults.is_empty(), "{}", faults[..faults.len().min(5)].join("\n\n"));
}
