//! Mutation with no feedback from coverage, for `run.sh --brief`.
//!
//! Coverage differs from run to run, because hash tables are seeded at random, and a search that
//! follows coverage differs with it. Here each input depends only on the seeds and on `-seed`.
//! Without coverage libFuzzer keeps no seed in its corpus, so this mutator picks the seeds itself.

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzzer_mutate};

const MOST_MUTATIONS: usize = 3;

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let folder = std::env::var_os("JIANMU_FUZZ_SEEDS").expect("run.sh names the folder of seeds");
    let files = std::fs::read_dir(folder).unwrap();
    let mut seeds = Vec::from_iter(files.map(|file| std::fs::read(file.unwrap().path()).unwrap()));
    seeds.sort();
    seeds
});

fuzz_mutator!(|data: &mut [u8], _size: usize, max_size: usize, random: u32| {
    let random = random as usize;
    let seed = &SEEDS[random % SEEDS.len()];
    let mutations = 1 + random / SEEDS.len() % MOST_MUTATIONS;

    let mut size = seed.len().min(max_size);
    data[..size].copy_from_slice(&seed[..size]);
    for _ in 0..mutations {
        size = fuzzer_mutate(data, size, max_size);
    }
    size
});
