//! How the time of `cargo check` grows with the size of a tree.
//!
//! Each tree is in a crate of its own whose dependencies are already built. It is checked from scratch, and the smallest is
//! also checked after an edit, beside the released commit.
//! Every leaf has three ports, one of them a constant, and a result.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const KEYS: usize = 50;
const NODES: usize = 20;
const RUNS: usize = 3;

fn leaf(number: usize) -> String {
    let (node, read, written) = (number % NODES, number % KEYS, (number + 1) % KEYS);
    format!("step{node}(text: text{read}, by = scale + {number}, &mut count) -> text{written}")
}

/// Sequences of ten leaves, in one selector.
fn wide(leaves: usize) -> String {
    let group = |first: usize| {
        format!("sequence {{ {} }}", (first..first + 10).map(leaf).collect::<Vec<_>>().join(",\n"))
    };
    format!("selector {{ {} }}", (0..leaves).step_by(10).map(group).collect::<Vec<_>>().join(",\n"))
}

fn deep(levels: usize) -> String {
    let form = |level: usize| ["sequence", "selector"][level % 2];
    (1..levels)
        .fold(leaf(0), |inner, level| format!("{} {{ {}, {inner} }}", form(level), leaf(level)))
}

fn program(tree: &str) -> Result<String, std::fmt::Error> {
    let mut text =
        String::from("use jianmu::prelude::*;\n#[derive(State)]\npub struct Keys { count: usize,");
    (0..KEYS).try_for_each(|key| write!(text, "text{key}: String,"))?;
    writeln!(text, "}}")?;
    for node in 0..NODES {
        let kind = ["", "async"][node % 2];
        writeln!(
            text,
            "#[node] {kind} fn step{node}(text: &str, by: usize, count: &mut usize) -> Option<String> {{"
        )?;
        writeln!(text, "*count += by; text.get(by..).map(String::from) }}")?;
    }
    writeln!(text, "pub fn tree(scale: usize) -> impl Node<Keys> {{ tree! {{ <Keys> {tree} }} }}")?;
    Ok(text)
}

fn check(folder: &Path, source: &str, is_incremental: bool) -> Result<Duration, Box<dyn Error>> {
    std::fs::write(folder.join("lib.rs"), source)?;
    let start = Instant::now();
    let output = Command::new(env!("CARGO"))
        .args(["check", "--quiet", "--config"])
        .arg(format!("profile.dev.package.sized.incremental={is_incremental}"))
        .env_remove("CARGO_INCREMENTAL")
        .current_dir(folder)
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(start.elapsed())
}

fn best_check(folder: &Path, tree: &str) -> Result<Duration, Box<dyn Error>> {
    let mut best = Duration::MAX;
    for run in 0..RUNS {
        best = best.min(check(folder, &format!("// Run {run}\n{}", program(tree)?), false)?);
    }
    Ok(best)
}

/// The best time in each of the `folders`, when one leaf's constant has changed since the last check.
fn best_after_edit(folders: [&Path; 2]) -> Result<[Duration; 2], Box<dyn Error>> {
    let mut best = [Duration::MAX; 2];
    for edit in 0..=2 * RUNS {
        let source = program(&wide(100).replace("scale + 50,", &format!("scale + 50 + {edit},")))?;
        for (folder, best) in folders.iter().zip(&mut best) {
            *best = check(folder, &source, true)?.min(*best);
        }
    }
    Ok(best)
}

/// Makes a crate that depends on the jianmu which `source` names.
fn make_crate(name: &str, source: &str) -> Result<PathBuf, Box<dyn Error>> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder)?;
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock"), folder.join("Cargo.lock"))?;
    let package =
        "[workspace]\n[package]\nname = 'sized'\nedition = '2024'\n[lib]\npath = 'lib.rs'";
    let jianmu = format!("jianmu = {{ {source}, default-features = false }}");
    std::fs::write(folder.join("Cargo.toml"), format!("{package}\n[dependencies]\n{jianmu}\n"))?;
    Ok(folder)
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).canonicalize()?;
    let commit = std::fs::read_to_string(root.join(".ci/released"))?;
    let folder = make_crate("check-time", &format!("path = {:?}", root.join("jianmu")))?;
    let released = format!("git = 'file://{}', rev = '{}'", root.display(), commit.trim());
    let [present, released] =
        best_after_edit([&folder, &make_crate("check-released", &released)?])?;
    println!(
        "cargo check after an edit to 100 leaves: {present:.2?}, released {released:.2?} ({:.2}x)",
        present.as_secs_f64() / released.as_secs_f64()
    );

    let baseline = best_check(&folder, &wide(100))?;
    println!("cargo check, best of {RUNS}\n  {:<14}{baseline:>10.2?}", "100 leaves");
    for (name, tree) in [("1,000 leaves", wide(1000)), ("64 levels", deep(64))] {
        let time = best_check(&folder, &tree)?;
        println!("  {name:<14}{time:>10.2?} {:>8.2}x", time.as_secs_f64() / baseline.as_secs_f64());
    }
    Ok(())
}
