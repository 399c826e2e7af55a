//! A throwaway NATS server on loopback.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

/// It is stopped, and its data removed, on drop.
pub struct Server {
    program: PathBuf,
    arguments: Vec<String>,
    folder: TempDir,
    port: Option<u16>,
    child: Option<Child>,
}

fn copy_folder(from: &TempDir, to: &TempDir) {
    assert!(
        Command::new("cp")
            .arg("-a")
            .arg(from.path().join("."))
            .arg(to.path())
            .status()
            .unwrap()
            .success()
    );
}

impl Server {
    /// One with JetStream.
    pub fn start() -> Self {
        Self::start_with(&["-js"])
    }

    /// One with these arguments, which has JetStream only if they ask for it.
    pub fn start_with(arguments: &[&str]) -> Self {
        let program = super::programs::nats_server().expect("`nats-server` is missing");
        let arguments = arguments.iter().map(|&argument| argument.into()).collect();
        let folder = tempfile::tempdir().unwrap();
        let mut server = Self { program, arguments, folder, port: None, child: None };
        server.start_again();
        server
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port.unwrap())
    }

    /// Kills it without warning, and starts it on the same port and data.
    pub fn restart(&mut self) {
        self.stop();
        self.start_again();
    }

    /// Stops it, and gives a copy of its data: what a disk might hold after a later power cut.
    pub fn copy_data(&mut self) -> TempDir {
        self.stop();
        let copy = tempfile::tempdir().unwrap();
        copy_folder(&self.folder, &copy);
        self.start_again();
        copy
    }

    /// Kills it, and starts it on `data`.
    pub fn restart_with(&mut self, data: TempDir) {
        self.stop();
        self.folder = data;
        self.start_again();
    }

    /// Kills it without warning.
    pub fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts it after `stop`, and waits until it is ready.
    pub fn start_again(&mut self) {
        assert!(self.child.is_none(), "the server is running");
        let (path, start) = (self.folder.path().join("log"), Instant::now());
        loop {
            // It exits if some connection has borrowed the port meanwhile.
            if self.child.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some()) {
                let port = self.port.map_or("-1".into(), |port| port.to_string());
                let mut command = Command::new(&self.program);
                command.args(["-a", "127.0.0.1", "-p", &port, "-sd"]).arg(self.folder.path());
                command.args(&self.arguments).stdin(Stdio::null());
                self.child =
                    Some(command.stderr(fs::File::create(&path).unwrap()).spawn().unwrap());
            }
            thread::sleep(Duration::from_millis(20));
            let log = fs::read_to_string(&path).unwrap();
            if log.contains("Server is ready")
                && let Some((_, rest)) = log.split_once("client connections on 127.0.0.1:")
            {
                self.port = Some(rest.lines().next().unwrap().parse().unwrap());
                return;
            }
            assert!(start.elapsed() < Duration::from_secs(45), "NATS did not start:\n{log}");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
