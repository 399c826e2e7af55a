//! The CPU time of the build in the README's first command, beside that of the released commit. Linux only.
//!
//! Each commit is unpacked in an empty folder, and its crates are fetched before the clock starts.

#[path = "compare/children.rs"]
mod children;

use std::path::Path;
use std::process::Command;

use jianmu::BoxError;

fn run(command: &mut Command) -> Result<(), BoxError> {
    let succeeded = command.env_remove("CARGO_TARGET_DIR").status()?.success();
    succeeded.then_some(()).ok_or_else(|| format!("{command:?} has failed").into())
}

fn build_seconds(repository: &Path, commit: &str) -> Result<f64, BoxError> {
    let folder = tempfile::tempdir()?;
    let archive = folder.path().join("source.tar");
    run(Command::new("git").args(["archive", commit, "-o"]).arg(&archive).current_dir(repository))?;
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&folder))?;
    let readme = std::fs::read_to_string(folder.path().join("README.md"))?;
    let line = readme.lines().find_map(|line| line.strip_prefix("cargo run "));
    let options = line.ok_or("the README runs nothing")?.split_whitespace();
    let options = options.take_while(|word| !["#", "--"].contains(word));
    run(Command::new(env!("CARGO")).args(["fetch", "--quiet"]).current_dir(&folder))?;
    let before = children::cpu_seconds()?;
    run(Command::new(env!("CARGO")).args(["build", "--quiet"]).args(options).current_dir(&folder))?;
    Ok(children::cpu_seconds()? - before)
}

fn main() -> Result<(), BoxError> {
    let repository = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let released = std::fs::read_to_string(repository.join(".ci/released"))?;
    let present = build_seconds(repository, "HEAD")?;
    println!("HEAD: {present:.0} s");
    let released = build_seconds(repository, released.trim())?;
    println!(
        "The released commit: {released:.0} s, of which HEAD takes {:.2}×",
        present / released
    );
    Ok(())
}
