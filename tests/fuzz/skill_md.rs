//! A SKILL.md: loaded, and shown in each form that a model or a person sees.
#![no_main]

use std::hint::black_box;
use std::sync::LazyLock;

use jianmu::skill::Catalog;
// This links the mutator of the feature `unguided`.
use jianmu_fuzz as _;
use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fuzz_target!(|data: &[u8]| {
    let path = FOLDER.path().join("SKILL.md");
    std::fs::write(&path, data).unwrap();
    let catalog = match Catalog::builder().builtins(false).file(path).open() {
        Ok(catalog) => catalog,
        Err(error) => return drop(black_box(error.to_string())),
    };
    let skills = catalog.skills();
    let routing = skills.routing_summary().with_paths().with_missing().to_string();
    black_box((skills.summary(), skills.inlined(), routing, catalog.snapshot()));
    for warning in skills.iter().flat_map(|skill| skill.warnings()) {
        black_box(warning.to_string());
    }
});
