//! Throwaway PostgreSQL servers on loopback.
#![cfg(target_os = "linux")]

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use jianmu::store::{Postgres, PostgresBuilder};

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// PostgreSQL refuses to run as root.
fn as_owner(program: impl AsRef<Path>) -> Command {
    let is_root = is_root();
    let mut command = Command::new(if is_root { "runuser" } else { "env" });
    command.args(if is_root { &["-u", "postgres", "--"][..] } else { &[] });
    command.arg(program.as_ref()).current_dir("/");
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub struct Server {
    programs: PathBuf,
    folder: PathBuf,
    port: u16,
    /// Clears up once its input closes, which it does however this process ends.
    janitor: Child,
}

impl Server {
    /// A server for one test, which may stop it.
    pub fn start() -> Self {
        let mut programs = super::programs::find("initdb").expect("PostgreSQL is missing");
        programs.pop();
        let folder =
            PathBuf::from(output(as_owner("mktemp").args(["-d", "/tmp/jianmu-pg.XXXXXX"])));
        let clear = r#"read _; "$0/pg_ctl" -D "$1/data" -m immediate stop; rm -rf "$1""#;
        let mut janitor = as_owner("sh");
        janitor.args(["-c", clear]).args([&programs, &folder]).process_group(0);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { programs, folder, port, janitor: janitor.spawn().unwrap() };
        let settings = ["-A", "trust", "-U", "postgres", "-N", "--no-locale", "-E", "UTF8"];
        output(server.program("initdb").args(settings));
        // No test cuts the power, so none needs the disk flushed.
        server.shell("echo 'fsync = off' >> postgresql.conf");
        server.start_again();
        server
    }

    fn program(&self, name: &str) -> Command {
        let mut command = as_owner(self.programs.join(name));
        command.arg("-D").arg(self.folder.join("data"));
        command
    }

    /// Runs a shell script in the data folder, as the user who owns that.
    pub fn shell(&self, script: &str) -> String {
        output(as_owner("sh").args(["-ec", script]).current_dir(self.folder.join("data")))
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    /// Gives what `psql` prints, bare.
    pub fn sql(&self, sql: &str) -> String {
        output(Command::new(self.programs.join("psql")).args([&self.url(), "-XAtqc", sql]))
    }

    pub fn run_file(&self, path: &str) {
        let mut psql = Command::new(self.programs.join("psql"));
        output(psql.args([&self.url(), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", path]));
    }

    /// Stops it as a crash would.
    pub fn stop(&self) {
        output(self.program("pg_ctl").args(["-m", "immediate", "stop"]));
    }

    pub fn start_again(&self) {
        let options = format!("-h 127.0.0.1 -p {} -k {} -N 300", self.port, self.folder.display());
        let log = self.folder.join("log");
        output(self.program("pg_ctl").args(["-w", "-o", &options, "start", "-l"]).arg(log));
    }

    pub fn restart(&self) {
        self.stop();
        self.start_again();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.janitor.wait();
    }
}

/// A schema for one test, on a server that all share and none may stop.
pub struct Schema {
    pub server: &'static Server,
    pub name: String,
}

impl Schema {
    pub fn fresh() -> Self {
        static SERVER: OnceLock<Server> = OnceLock::new();
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let server = SERVER.get_or_init(Server::start);
        Self { server, name: format!("test_{}", NEXT.fetch_add(1, Ordering::Relaxed)) }
    }

    pub fn builder(&self) -> PostgresBuilder {
        Postgres::builder(self.server.url()).schema(&self.name)
    }

    pub async fn connect(&self) -> Postgres {
        self.builder().connect().await.unwrap()
    }

    pub fn sql(&self, sql: &str) -> String {
        self.server.sql(&format!("SET search_path = {}; {sql}", self.name))
    }
}

/// PgBouncer in front of a server, with the settings that it comes with.
pub struct Pooler {
    process: Child,
    port: u16,
}

impl Pooler {
    pub fn start(server: &Server, mode: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\n",
            server.port
        );
        let path = server.folder.join(format!("{mode}.ini"));
        fs::write(&path, settings).unwrap();
        let mut command = Command::new(super::programs::pgbouncer().expect("PgBouncer is missing"));
        if is_root() {
            command.args(["-u", "postgres"]);
        }
        let mut pooler = Self { process: command.arg("-q").arg(path).spawn().unwrap(), port };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(pooler.process.try_wait().unwrap().is_none(), "PgBouncer did not start");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        pooler
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
