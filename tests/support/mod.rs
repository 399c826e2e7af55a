//! What several subjects' tests share.

pub mod browser;
pub mod crowd;
pub mod desk;
pub mod kill;
pub mod nats;
pub mod postgres;
pub mod programs;
pub mod server;
#[cfg(target_os = "linux")]
pub mod system;

use std::process::Command;

use jianmu::agent::Agent;
use jianmu::model::{Model, Settings};

/// The example of this name, which `cargo test` builds beside the tests.
pub fn example(name: &str) -> Command {
    let tests = std::env::current_exe().unwrap();
    let path = tests
        .ancestors()
        .nth(2)
        .unwrap()
        .join("examples")
        .join(name)
        .with_extension(std::env::consts::EXE_EXTENSION);
    assert!(path.exists(), "{} is not built; run `cargo build --examples`", path.display());
    let mut command = Command::new(path);
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

/// The arguments that make this binary run one ignored test, as a child process.
pub fn only(test: &str) -> [&str; 4] {
    ["--exact", test, "--ignored", "--nocapture"]
}

/// The model that `JIANMU_MODEL` names, with no randomness.
pub fn real_agent() -> Agent {
    Agent::new(Model::from_env().unwrap()).settings(Settings::new().temperature(0.0))
}

/// An event as JSON, without its number and its time.
pub fn untimed(event: &jianmu::Event) -> String {
    let mut json = serde_json::to_value(event).unwrap();
    json.as_object_mut().unwrap().retain(|name, _| name != "number" && name != "time");
    json.to_string()
}

/// A program that serves until it is dropped, which kills it, and whose first line is its address.
pub struct Serving {
    pub url: String,
    process: std::process::Child,
}

impl Serving {
    pub fn start(command: &mut Command) -> Self {
        use std::io::BufRead;
        let mut process = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
        let mut lines = std::io::BufReader::new(process.stdout.as_mut().unwrap()).lines();
        Self { url: lines.next().unwrap().unwrap(), process }
    }

    pub fn port(&self) -> &str {
        self.url.split(['/', ':']).nth(4).unwrap()
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
