//! A clean debug build of an empty program that depends on jianmu, beside one that depends on rig.

use std::collections::BTreeSet;
use std::process::Command;

use jianmu::BoxError;

use crate::children;
use crate::table::row;

/// The CPU seconds and the number of crates.
fn build(dependency: &str) -> Result<[f64; 2], BoxError> {
    let folder = tempfile::tempdir()?;
    let package = "[workspace]\n[package]\nname = 'app'\nedition = '2024'\n[[bin]]\nname = 'app'\npath = 'main.rs'";
    std::fs::write(
        folder.path().join("Cargo.toml"),
        format!("{package}\n[dependencies]\n{dependency}"),
    )?;
    std::fs::write(folder.path().join("main.rs"), "fn main() {}")?;
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        // Cargo builds a path dependency incrementally, and never one from a registry.
        cargo.env("CARGO_INCREMENTAL", "0");
        let output =
            cargo.args(arguments).current_dir(&folder).env_remove("CARGO_TARGET_DIR").output()?;
        let (text, errors) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        if output.status.success() { Ok(text) } else { Err(BoxError::from(errors)) }
    };
    let tree = cargo(&["tree", "--edges", "normal,build", "--prefix", "none"])?;
    let crates = BTreeSet::from_iter(
        tree.lines().skip(1).map(|line| Vec::from_iter(line.split(' ').take(2))),
    );
    let before = children::cpu_seconds()?;
    cargo(&["build"])?;
    Ok([children::cpu_seconds()? - before, crates.len() as f64])
}

pub fn rows() -> Result<(), BoxError> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../jianmu");
    let ([seconds, crates], [rig_seconds, rig_crates]) =
        (build(&format!("jianmu.path = {path:?}"))?, build("rig = '=0.44.0'")?);
    let (show, count) = (|seconds| format!("{seconds:.0} s"), |crates| format!("{crates}"));
    row(
        "A clean debug build, CPU",
        show,
        seconds,
        &[("rig", rig_seconds)],
        Some(("below rig", seconds < rig_seconds)),
    );
    row(
        "Its crates",
        count,
        crates,
        &[("rig", rig_crates)],
        Some(("below rig", crates < rig_crates)),
    );
    let [seconds, crates] =
        build(&format!("jianmu = {{ path = {path:?}, default-features = false }}"))?;
    row(
        &format!("The same with default features off, {crates} crates"),
        show,
        seconds,
        &[],
        Some(("25 s", seconds < 25.0)),
    );
    Ok(())
}
