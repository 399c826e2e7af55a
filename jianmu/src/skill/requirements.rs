//! What a skill needs from the machine, and whether this machine has it.

use std::collections::{HashMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::front_matter::{FrontMatter, field, misspelt, names};

/// What a skill needs from the machine. It is checked once, when the skill is loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirements {
    bins: Vec<String>,
    any_bins: Vec<String>,
    env: Vec<String>,
    os: Vec<String>,
}

impl Requirements {
    /// Programs that must all be on `PATH`.
    pub fn bins(&self) -> &[String] {
        &self.bins
    }

    /// Programs of which one must be on `PATH`.
    pub fn any_bins(&self) -> &[String] {
        &self.any_bins
    }

    /// Environment variables that must be set and not empty.
    pub fn env(&self) -> &[String] {
        &self.env
    }

    /// The operating systems that the skill runs on, as the file names them. An empty list means all systems.
    pub fn os(&self) -> &[String] {
        &self.os
    }

    /// Collects the requirements from the top level of the front matter, and from each map in `scopes`.
    pub(super) fn read(front: &mut FrontMatter, scopes: &[&Map<String, Value>]) -> Self {
        let mut all = Self::default();
        let mut complete = true;
        let mut add = |list: &mut Vec<String>, value: Option<&Value>| {
            if let Some((names, whole)) = value.map(names) {
                list.extend(names);
                complete &= whole;
            }
        };
        let mut are_all_maps = true;
        let mut misspellings = Vec::new();
        for scope in [&front.values].into_iter().chain(scopes.iter().copied()) {
            add(&mut all.os, field(scope, "os"));
            match field(scope, "requires") {
                Some(Value::Object(requires)) => {
                    misspellings.extend(misspelt(requires, &["bins", "anyBins", "env", "os"]));
                    add(&mut all.bins, field(requires, "bins"));
                    add(&mut all.any_bins, field(requires, "any_bins"));
                    add(&mut all.env, field(requires, "env"));
                    add(&mut all.os, field(requires, "os"));
                }
                Some(_) => are_all_maps = false,
                None => {}
            }
        }
        let key = if front.get("requires").is_some() { "requires" } else { "metadata" };
        for misspelling in misspellings {
            front.warn(key, misspelling.message());
        }
        if !complete || !are_all_maps {
            front.warn(key, "a requirement is not a name under `bins`, `env` or `os`; ignored");
        }
        // A skill written for several products repeats itself.
        for list in [&mut all.bins, &mut all.any_bins, &mut all.env, &mut all.os] {
            let mut seen = HashSet::new();
            list.retain(|name| seen.insert(name.clone()));
        }
        all
    }

    /// Describes each requirement that this machine does not meet.
    pub(super) fn missing(&self, programs: &mut ProgramLookup) -> Vec<String> {
        let absent = self.bins.iter().filter(|bin| !programs.has(bin));
        let mut missing: Vec<_> = absent.map(|bin| format!("CLI: {bin}")).collect();
        if !self.any_bins.is_empty() && !self.any_bins.iter().any(|bin| programs.has(bin)) {
            missing.push(format!("CLI: {}", self.any_bins.join(" or ")));
        }
        let unset = self.env.iter().filter(|name| env::var_os(name).is_none_or(|v| v.is_empty()));
        missing.extend(unset.map(|name| format!("ENV: {name}")));
        if !self.os.is_empty() && !self.os.iter().any(|os| is_this_os(os)) {
            missing.push(format!("OS: requires {}", self.os.join(", ")));
        }
        missing
    }
}

fn is_this_os(name: &str) -> bool {
    let name = name.to_lowercase();
    let rust_name = match name.as_str() {
        "darwin" | "mac" | "osx" => "macos",
        "win32" | "win" => "windows",
        other => other,
    };
    rust_name == env::consts::OS
}

/// Looks each program up on `PATH` once, however many skills name it.
#[derive(Default)]
pub(super) struct ProgramLookup(HashMap<String, bool>);

impl ProgramLookup {
    fn has(&mut self, name: &str) -> bool {
        *self.0.entry(name.to_owned()).or_insert_with(|| {
            let path = env::var_os("PATH").unwrap_or_default();
            env::split_paths(&path).any(|folder: PathBuf| is_program(&folder.join(name)))
        })
    }
}

#[cfg(unix)]
fn is_program(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(not(unix))]
fn is_program(path: &Path) -> bool {
    ["", ".exe", ".cmd", ".bat", ".com"].iter().any(|extension| {
        let mut file = path.as_os_str().to_owned();
        file.push(extension);
        Path::new(&file).is_file()
    })
}
