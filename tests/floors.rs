//! The library's folders are floors, each of which knows only those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the ground up. The modules of one floor do not know each other.
const FLOORS: &[&[&str]] = &[
    &["core", "text"],
    &["journal", "mail", "net", "redact"],
    &["tick"],
    &["tree"],
    &["wiring"],
    &["carry"],
    &["run"],
    &["store", "nodes", "deploy"],
    &["host", "model"],
    &["budget"],
    &["tool"],
    &["agent"],
    &["skill"],
    &["swarm"],
    &["progress", "serve", "studio", "testing"],
    &["cli"],
    &["lib", "macros", "macro_support", "main"],
];

/// The floors below this one are the engine.
const FIRST_OPTIONAL: &str = "store";

fn floor_of(module: &str) -> Option<usize> {
    FLOORS.iter().position(|floor| floor.contains(&module))
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

/// Each line of code in the library: its top module, where it is, and its text.
fn lines() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("jianmu/src");
    let mut lines = Vec::new();
    // A unit test is a user of the whole crate.
    let is_test = |file: &PathBuf| file.parent().is_some_and(|folder| folder.ends_with("tests"));
    for file in rust_files(&root).into_iter().filter(|file| !is_test(file)) {
        let relative = file.strip_prefix(&root).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        for (index, line) in fs::read_to_string(&file).unwrap().lines().enumerate() {
            if !line.trim_start().starts_with("//") {
                let place = format!("{}:{}", relative.display(), index + 1);
                lines.push((module.to_owned(), place, line.to_owned()));
            }
        }
    }
    lines
}

/// The top modules that `line` names. One that it reaches through the crate's root counts as `lib`.
fn named_modules(line: &str) -> impl Iterator<Item = &str> {
    line.split("crate::").skip(1).map(|path| {
        let name = path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next();
        name.filter(|name| floor_of(name).is_some()).unwrap_or("lib")
    })
}

fn points_upwards(module: &str, line: &str) -> bool {
    let floor = floor_of(module).unwrap_or_else(|| panic!("give `{module}` a floor"));
    let may_use_root = floor >= floor_of("swarm").unwrap();
    named_modules(line).any(|named| match named {
        "lib" => !may_use_root,
        _ => named != module && module != "lib" && floor_of(named).unwrap() >= floor,
    })
}

#[test]
fn no_import_points_upwards() {
    assert!(points_upwards("journal", "use crate::run::runner::Runner;"));
    assert!(points_upwards("core", "use crate::{Runner, State};"));
    assert!(!points_upwards("run", "use crate::journal::Journal;"));
    let upwards = lines().into_iter().filter(|(module, _, line)| points_upwards(module, line));
    assert_eq!(Vec::from_iter(upwards), []);
}

#[test]
fn the_engine_has_no_condition_on_a_feature() {
    let conditions = lines().into_iter().filter(|(module, _, line)| {
        let is_engine = floor_of(module) < floor_of(FIRST_OPTIONAL)
            && !["text", "mail", "net", "redact"].contains(&&**module);
        is_engine && line.contains("feature =")
    });
    assert_eq!(Vec::from_iter(conditions), []);
}

#[test]
fn the_swarm_reaches_runs_only_through_the_host() {
    let private = ["crate::journal", "crate::tick", "crate::run::", ".journal.", ".shared"];
    let reaching = lines().into_iter().filter(|(module, _, line)| {
        module == "swarm" && private.iter().any(|name| line.contains(name))
    });
    assert_eq!(Vec::from_iter(reaching), []);
}
