//! Opening the file: making sure that it is ours before anything is written to it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, TransactionBehavior};

use super::worker::Fault;
use crate::store::StoreError;

/// "jnmu"
const APPLICATION_ID: i64 = 0x6a6e_6d75;

/// How long a write waits for another process's.
const PATIENCE: Duration = Duration::from_secs(10);

/// Each takes the file from the version before.
const MIGRATIONS: [&str; 2] = [VERSION_1, VERSION_2];
const VERSION: usize = MIGRATIONS.len();

/// A step's `key` is its run's key times 2³², plus its number. So a commit touches one b-tree.
const VERSION_1: &str = "
    CREATE TABLE runs (key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, status TEXT, holder TEXT NOT NULL) STRICT;
    CREATE TABLE steps (key INTEGER PRIMARY KEY, time INTEGER NOT NULL, is_snapshot INTEGER NOT NULL, data BLOB NOT NULL) STRICT;
    CREATE TABLE requests (run INTEGER NOT NULL, id TEXT NOT NULL, request TEXT NOT NULL, answer TEXT, is_open INTEGER NOT NULL, UNIQUE (run, id)) STRICT;
    CREATE TABLE queue (run INTEGER PRIMARY KEY, queue TEXT NOT NULL, due INTEGER, claimed_at INTEGER, crashes INTEGER NOT NULL DEFAULT 0,
        reason TEXT, is_aside INTEGER NOT NULL DEFAULT 0, is_answered INTEGER NOT NULL DEFAULT 0) STRICT;
    CREATE INDEX queue_by_due ON queue (due) WHERE due IS NOT NULL;
    CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
    CREATE TABLE mail (position INTEGER PRIMARY KEY AUTOINCREMENT, mailbox TEXT NOT NULL, mail TEXT NOT NULL) STRICT;
    CREATE INDEX mail_by_mailbox ON mail (mailbox);
    CREATE TABLE dead_letters (swarm TEXT NOT NULL, agent TEXT NOT NULL, id TEXT NOT NULL, letter TEXT NOT NULL, UNIQUE (swarm, agent, id)) STRICT;
";

/// `news` lists the latest runs whose owners must be told of something, for other processes to read.
const VERSION_2: &str = "
    ALTER TABLE runs ADD COLUMN signals TEXT;
    ALTER TABLE runs ADD COLUMN delivered INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN unread INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN unread_bytes INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE queue ADD COLUMN is_held INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX unheld_by_due ON queue (due) WHERE due IS NOT NULL AND NOT is_held;
    CREATE INDEX held ON queue (run) WHERE is_held;
    CREATE TABLE inbox (run INTEGER NOT NULL, position INTEGER NOT NULL, is_order INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (run, position)) STRICT;
    CREATE TABLE signal_keys (run INTEGER NOT NULL, key TEXT NOT NULL, PRIMARY KEY (run, key)) STRICT, WITHOUT ROWID;
    CREATE TABLE events (run INTEGER NOT NULL, last INTEGER NOT NULL, step INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (run, last)) STRICT;
    CREATE TABLE news (position INTEGER PRIMARY KEY, run TEXT NOT NULL) STRICT;
";

pub(super) fn open(path: &Path) -> Result<Connection, Fault> {
    if path.as_os_str().is_empty() || path == Path::new(":memory:") {
        return Err(Fault::Refused(
            "this store needs a file; for one in memory, use `store::Memory`",
        ));
    }
    // Made absolute, so that no name is taken for a URI.
    let path = std::path::absolute(path)?;
    // SQLite says only "unable to open database file" of these.
    if path.is_dir() {
        return Err(Fault::Refused("it is a folder, and the store needs a file"));
    }
    if path.parent().is_some_and(|folder| matches!(folder.try_exists(), Ok(false))) {
        return Err(Fault::Refused("its folder does not exist"));
    }
    match create_private(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => created?,
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
        | OpenFlags::SQLITE_OPEN_CREATE
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(&path, flags)?;
    connection.busy_timeout(PATIENCE)?;
    // Before any query, which would leave read-only `-wal` and `-shm` files that block later opens.
    if connection.is_readonly(MAIN_DB)? || path.metadata()?.permissions().readonly() {
        return Err(Fault::Refused("the database is read-only"));
    }
    let found = version(&connection)?;
    if found == 0 {
        // The folder is made first, so an empty database in WAL mode that has none was not made here.
        let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        if mode == "wal" && !holds_folder(&path)?.exists() {
            return Err(Fault::Refused(
                "it is empty, and seems to be a copy that was made without its `-wal` file; make copies with `Sqlite::back_up`",
            ));
        }
        std::fs::create_dir_all(holds_folder(&path)?)?;
    }
    // On macOS, a plain sync leaves the data in the disk's cache. Other systems ignore these.
    connection.execute_batch("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")?;
    use_wal(&connection)?;
    if found < VERSION {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have migrated it meanwhile.
        let steps = MIGRATIONS[version(&transaction)?..].concat();
        transaction.execute_batch(&format!(
            "{steps} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"
        ))?;
        transaction.commit()?;
    }
    Ok(connection)
}

/// Makes an empty file that only its owner can read, since a store holds chats. SQLite gives its `-wal` and
/// `-shm` files the same mode.
pub(super) fn create_private(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path).map(drop)
}

/// It is found through any link, so that every process finds the same one.
pub(super) fn holds_folder(path: &Path) -> io::Result<PathBuf> {
    let mut folder = path.canonicalize()?.into_os_string();
    folder.push("-holds");
    Ok(folder.into())
}

/// The version of the database, or 0 if it is empty. One that is neither empty nor ours is refused.
fn version(connection: &Connection) -> Result<usize, Fault> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, found @ 1.., _) => {
            let known = usize::try_from(found).ok().filter(|found| *found <= VERSION);
            Ok(known
                .ok_or(StoreError::Newer { found: found.unsigned_abs(), known: VERSION as u64 })?)
        }
        _ => Err(Fault::Refused(
            "the database belongs to another program; give jianmu a file of its own",
        )),
    }
}

/// SQLite does not wait for a lock when it changes the journal's mode.
fn use_wal(connection: &Connection) -> Result<(), Fault> {
    let start = Instant::now();
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && start.elapsed() < PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return Ok(result?),
        }
    }
}
