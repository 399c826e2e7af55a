//! Bounded, blocking work on the files of one folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, File, FileType, OpenOptions};
use icu_normalizer::ComposingNormalizerBorrowed;

use super::encoding::{Encoding, MARK_BYTES};
use crate::text::{DecodeError, shorten};

/// The most entries that one listing or search looks at.
const MAX_ENTRIES: usize = 20_000;
const SEARCH_BYTES_PER_FILE: usize = 1 << 20;
const SEARCH_BYTES_IN_ALL: usize = 64 << 20;
const MAX_LINE_CHARS: usize = 200;
/// How many of the files that a search could not read it names, for each cause.
const MAX_UNREAD_NAMES: usize = 10;

pub(super) struct Folder {
    pub(super) dir: Dir,
    max_bytes: usize,
}

impl Folder {
    pub fn open(path: &Path, max_bytes: usize) -> io::Result<Self> {
        Ok(Self { dir: Dir::open_ambient_dir(path, cap_std::ambient_authority())?, max_bytes })
    }

    pub fn read(&self, path: &str, offset: u64) -> io::Result<String> {
        let FileChunk { text, end, size } = self.piece(path.as_ref(), offset, self.max_bytes)?;
        let text = text.map_err(|error| match error {
            DecodeError::Utf8 { .. } if offset > 0 => {
                io::Error::other(format!("counted from byte {offset}, {error}"))
            }
            error => io::Error::other(error),
        })?;
        if end >= size {
            return Ok(text);
        }
        Ok(format!("{text}\n[Cut at byte {end} of {size}. Read on with offset {end}.]"))
    }

    pub fn list(&self, path: &str) -> io::Result<String> {
        let entries = self.entries(path.as_ref(), MAX_ENTRIES)?;
        let mut listing = Lines::new(self.max_bytes);
        for (shown, (name, kind)) in entries.iter().enumerate() {
            let mark = if kind.is_dir() { "/" } else { "" };
            if !listing.push(&format!("{}{mark}", name.display())) {
                listing.note(format!("Cut after {shown} of {} entries.", entries.len()));
                break;
            }
        }
        if entries.len() == MAX_ENTRIES {
            listing.note(format!("Only {MAX_ENTRIES} entries were read; there may be more."));
        }
        Ok(listing.finish("The folder is empty."))
    }

    /// Searches the files at and below `path`. It follows no link that it finds, and so cannot meet a cycle.
    pub fn search(&self, path: &str, text: &str) -> io::Result<String> {
        if text.is_empty() {
            return Err(io::Error::other("the text to search for is empty"));
        }
        let text = folded(text);
        let mut found = Lines::new(self.max_bytes);
        let mut unread = Unread::default();
        let mut entries_left = MAX_ENTRIES;
        let mut bytes_left = SEARCH_BYTES_IN_ALL;
        let mut pending = vec![(PathBuf::from(path), self.dir.metadata(path)?.file_type())];
        while let Some((path, kind)) = pending.pop() {
            let searched = if kind.is_dir() {
                self.entries(&path, entries_left).map(|entries| {
                    entries_left -= entries.len();
                    let wanted = entries.into_iter().filter(|(name, _)| name != Path::new(".git"));
                    pending.extend(wanted.rev().map(|(name, kind)| (path.join(name), kind)));
                })
            } else if kind.is_file() {
                self.search_file(&path, &text, &mut found, &mut bytes_left)
            } else {
                Ok(())
            };
            if let Err(error) = searched {
                unread.add(&path, &error);
            }
            if found.is_full {
                found.note("Cut: there are more matches. Narrow the text or the path.");
                break;
            }
            if entries_left == 0 || bytes_left == 0 {
                found.note("There was too much to search it all. Narrow the path.");
            }
            if bytes_left == 0 {
                break;
            }
        }
        for note in unread.notes() {
            found.note(note);
        }
        Ok(found.finish("No matches."))
    }

    fn search_file(
        &self,
        path: &Path,
        text: &str,
        found: &mut Lines,
        bytes_left: &mut usize,
    ) -> io::Result<()> {
        let piece = self.piece(path, 0, SEARCH_BYTES_PER_FILE)?;
        *bytes_left = bytes_left.saturating_sub(piece.end as usize);
        let content = piece.text.map_err(io::Error::other)?;
        if piece.end < piece.size {
            found.note("Only the first 1 MiB of larger files was searched.");
        }
        let line_end = if content.contains('\n') { '\n' } else { '\r' };
        let lines = content.split(line_end).map(|line| line.trim_end_matches('\r')).zip(1..);
        for (line, number) in lines.filter(|(line, _)| folded(line).contains(text)) {
            let line = around(line, text);
            if !found.push(&format!("{}:{number}: {line}", shown(path))) {
                break;
            }
        }
        Ok(())
    }

    /// Reads about `limit` bytes of text, from the character at byte `offset` on.
    fn piece(&self, path: &Path, offset: u64, limit: usize) -> io::Result<FileChunk> {
        let mut file = self.file(path, OpenOptions::new().read(true))?;
        let size = file.metadata()?.len();
        if offset > size {
            return Err(io::Error::other(format!("it has only {size} bytes")));
        }
        let mut read = |start: u64, count: usize| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(start))?;
            (&file).take(count as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        let encoding = Encoding::of(&read(0, MARK_BYTES)?);
        // Two bytes of UTF-16 can be three of UTF-8.
        let (unit, limit) =
            if encoding.is_utf16() { (2, (limit / 3 * 2).max(4)) } else { (1, limit) };
        let first = encoding.encode("").len() as u64;
        let mut start = (offset / unit * unit).max(first);
        let earliest = start.saturating_sub(3).max(first);
        while start >= earliest + unit && encoding.is_inside_character(&read(start, 2)?) {
            start -= unit;
        }
        let bytes = read(start, limit)?;
        let is_cut = bytes.len() == limit && start + (limit as u64) < size;
        let mut decoded = encoding.decode_piece(&bytes, is_cut);
        // What was left out for an incomplete character is at `offset` itself, so it is not valid.
        if decoded.as_ref().is_ok_and(|(_, length)| start + *length as u64 <= offset) {
            decoded = encoding.decode_piece(&bytes, false);
        }
        let (text, length) = match decoded {
            Ok((text, length)) => (Ok(text), length),
            Err(error) => (Err(error), bytes.len()),
        };
        Ok(FileChunk { text, end: start + length as u64, size })
    }

    /// Opens a regular file. The kind of file is checked after opening, so that nothing can be swapped in
    /// between.
    pub(super) fn file(&self, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
        // Opening a FIFO would otherwise wait for its other end.
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::custom_flags(
            options,
            rustix::fs::OFlags::NONBLOCK.bits().cast_signed(),
        );
        let file = self.dir.open_with(path, options)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    fn entries(&self, path: &Path, limit: usize) -> io::Result<Vec<(PathBuf, FileType)>> {
        let mut entries = Vec::new();
        for entry in self.dir.read_dir(path)?.take(limit) {
            let entry = entry?;
            entries.push((PathBuf::from(entry.file_name()), entry.file_type()?));
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }
}

/// A part of a file.
struct FileChunk {
    text: Result<String, DecodeError>,
    /// The offset just past the chunk.
    end: u64,
    /// The size of the whole file.
    size: u64,
}

/// `text` as a search compares it: in lower case, and with `é` as one character however it was saved.
fn folded(text: &str) -> String {
    let lower = text.to_lowercase();
    if lower.is_ascii() {
        return lower;
    }
    ComposingNormalizerBorrowed::new_nfc().normalize(&lower).into_owned()
}

fn shown(path: &Path) -> std::path::Display<'_> {
    path.strip_prefix(".").unwrap_or(path).display()
}

/// A line, or the part of a long one in which the folded `text` is.
fn around(line: &str, text: &str) -> String {
    let folded = folded(line);
    // Folding changes the length of few characters, so this is near the match.
    let column = folded[..folded.find(text).unwrap_or_default()].chars().count();
    let is_in_view = column + text.chars().count() <= MAX_LINE_CHARS;
    let skipped = if is_in_view { 0 } else { column.saturating_sub(MAX_LINE_CHARS / 4) };
    let start = line.char_indices().nth(skipped).map_or(0, |(start, _)| start);
    let mark = if start > 0 { "…" } else { "" };
    format!("{mark}{}", shorten(&line[start..], MAX_LINE_CHARS))
}

/// What a search could not read: for each cause, the first few names and the number of all.
#[derive(Default)]
struct Unread(BTreeMap<String, (Vec<String>, usize)>);

impl Unread {
    fn add(&mut self, path: &Path, error: &io::Error) {
        let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(DecodeError::Nul) => "binary, or UTF-16 with no byte-order mark".to_owned(),
            Some(DecodeError::Utf8 { .. }) => "not valid UTF-8".to_owned(),
            Some(DecodeError::Utf16) => "not valid UTF-16".to_owned(),
            None => error.kind().to_string(),
        };
        let (names, count) = self.0.entry(cause).or_default();
        if names.len() < MAX_UNREAD_NAMES {
            names.push(shorten(&shown(path).to_string(), MAX_LINE_CHARS).into_owned());
        }
        *count += 1;
    }

    fn notes(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(cause, (names, count))| match count - names.len() {
            0 => format!("Not searched ({cause}): {}", names.join(", ")),
            more => format!("Not searched ({cause}): {}, and {more} more", names.join(", ")),
        })
    }
}

/// Whole lines up to a size, and notes of what is missing from them.
struct Lines {
    lines: Vec<String>,
    room: usize,
    is_full: bool,
    notes: BTreeSet<String>,
}

impl Lines {
    fn new(room: usize) -> Self {
        Self { lines: Vec::new(), room, is_full: false, notes: BTreeSet::new() }
    }

    /// Adds a line, and gives whether there was room for it.
    fn push(&mut self, line: &str) -> bool {
        self.is_full |= line.len() >= self.room;
        if !self.is_full {
            self.room -= line.len() + 1;
            self.lines.push(line.to_owned());
        }
        !self.is_full
    }

    fn note(&mut self, note: impl AsRef<str>) {
        self.notes.insert(format!("[{}]", note.as_ref()));
    }

    fn finish(mut self, if_empty: &str) -> String {
        if self.lines.is_empty() && !self.is_full {
            self.lines.push(if_empty.to_owned());
        }
        self.lines.extend(self.notes);
        self.lines.join("\n")
    }
}
