//! Finds what some tests need, so that a test which cannot run here is reported as ignored.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

#[path = "support/programs.rs"]
mod programs;

fn main() {
    println!("cargo::rerun-if-changed=tests/build.rs");
    cases("has_recordings", "RECORDINGS", "JIANMU_RECORDINGS", "recorded");
    cases("has_skill_cases", "SKILL_CASES", "JIANMU_SKILL_CASES", "skills");
    set("has_released_manual", variable("JIANMU_RELEASED_MANUAL").is_some());

    let has = |name| programs::find(name).is_some();
    let sandbox =
        Command::new("bwrap").args(["--unshare-all", "--ro-bind", "/", "/", "true"]).output();
    program("has_sandbox", sandbox.is_ok_and(|output| output.status.success()));
    program("has_postgres", has("initdb"));
    program(
        "has_nats",
        variable("JIANMU_NATS_SERVER").is_some() || programs::nats_server().is_some(),
    );
    program(
        "has_pgbouncer",
        variable("JIANMU_PGBOUNCER").is_some() || programs::pgbouncer().is_some(),
    );
    program("has_openssl", has("openssl"));
    program("has_browser", has("chromedriver"));
    program("has_dot", has("dot"));
    program("has_script", has("script"));
    program("has_mermaid", variable("JIANMU_MERMAID").is_some());
    program("has_mcp_servers", variable("JIANMU_MCP_SERVERS").is_some());
}

/// CI installs every program, so there a test that lacks one fails.
fn program(flag: &str, is_found: bool) {
    let is_on = is_found || variable("CI").is_some_and(|value| value == "true");
    set(flag, is_on);
    if !is_on {
        // Look again once something is installed.
        let system = programs::folders().into_iter().filter(|folder| folder.starts_with("/usr"));
        for folder in system.filter(|folder| folder.is_dir()) {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
    }
}

/// Other people's files, in the folder that a variable names or else beside the project.
fn cases(flag: &str, constant: &str, variable_name: &str, name: &str) {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/cases").join(name);
    let folder = variable(variable_name).map_or_else(beside, PathBuf::from);
    println!("cargo::rustc-env={constant}={}", folder.display());
    set(flag, folder.is_dir());
}

fn variable(name: &str) -> Option<OsString> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name)
}

fn set(flag: &str, is_on: bool) {
    println!("cargo::rustc-check-cfg=cfg({flag})");
    if is_on {
        println!("cargo::rustc-cfg={flag}");
    }
}
