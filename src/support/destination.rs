//! Files that appear whole or not at all.
//!
//! A regular file is written under a temporary name beside it, and then renamed. A link is followed,
//! so that it stays a link. A pipe or a device cannot be replaced, so it is written directly.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempPath;

use crate::support::diagnostic::{Diagnostic, Result, bail, ensure};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

const SAVED_MODEL_PARTS: [&str; 5] =
    ["saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "variables", "assets"];

/// The temporary files of this process. Dropping an entry removes its file.
static UNFINISHED: Mutex<Vec<TempPath>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<TempPath>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes all temporary files, and lets no destination be opened or committed until `exit` returns.
#[cfg(all(unix, feature = "cli"))]
pub fn abandon_all(exit: impl FnOnce()) {
    let mut unfinished = unfinished();
    unfinished.clear();
    exit();
}

pub struct Destination {
    /// The path as the user gave it.
    path: PathBuf,
    file: File,
    rename: Option<Rename>,
}

/// Removes the temporary file when it is dropped, unless that has been renamed.
struct Rename {
    from: PathBuf,
    to: PathBuf,
}

impl Drop for Rename {
    fn drop(&mut self) {
        unfinished().retain(|temporary| **temporary != self.from);
    }
}

impl Destination {
    /// Fails if `path` cannot be written, is a part of one of the `models`, or is one of the other `inputs`.
    pub fn open<'a>(
        path: &Path,
        models: &[PathBuf],
        mut inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<Self> {
        let failed = |error| Diagnostic::io("write", path, &error);
        let existing = fs::metadata(path).ok();
        let shown = path.display();
        let is_folder = existing.as_ref().is_some_and(Metadata::is_dir)
            || path.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(!is_folder, Io, "cannot write {shown}: it is a folder, so add a file name");

        let names = follow_links(path).map_err(failed)?;
        let is_stream = existing.as_ref().is_some_and(|existing| !existing.is_file());
        let overwrites = |read: &Path| {
            existing.is_some() && !is_stream && names.iter().any(|name| is_part_of(read, name))
        };
        let lost = models.iter().any(|model| overwrites(model)).then_some("the source model");
        if let Some(lost) = lost.or_else(|| inputs.any(overwrites).then_some("an input")) {
            bail!(InvalidOption, "cannot write {shown}: that would overwrite {lost}");
        }
        // `/dev/stdout` may lead to a regular file, which its opener would lose in a rename.
        let is_descriptor =
            |name: &PathBuf| name.starts_with("/proc") || name.starts_with("/dev/fd");
        let (file, rename) = match names.last() {
            Some(target) if !is_stream && !names.iter().any(is_descriptor) => {
                let (file, rename) = temporary_for(target, existing).map_err(failed)?;
                (file, Some(rename))
            }
            _ => (File::options().append(true).open(path).map_err(failed)?, None),
        };
        Ok(Self { path: path.into(), file, rename })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Whether both would end up as one file.
    pub fn collides_with(&self, other: &Self) -> bool {
        matches!((&self.rename, &other.rename), (Some(a), Some(b)) if a.to == b.to)
    }

    /// Whether the file is new and empty, and can be written in any order.
    pub fn is_seekable(&self) -> bool {
        self.rename.is_some()
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn write(&self, text: &str) -> Result<()> {
        (&self.file).write_all(text.as_bytes()).map_err(|error| self.failed(&error))
    }

    fn failed(&self, error: &io::Error) -> Diagnostic {
        Diagnostic::io("write", &self.path, error)
    }

    /// Puts the files in place. A signal cannot come between two of them.
    pub fn commit(destinations: &[&Self]) -> Result<()> {
        let mut unfinished = unfinished();
        for destination in destinations {
            let Some(Rename { from, to }) = &destination.rename else { continue };
            fs::rename(from, to).map_err(|error| destination.failed(&error))?;
            let renamed = unfinished.extract_if(.., |temporary| **temporary == *from);
            renamed.for_each(|mut temporary| temporary.disable_cleanup(true));
        }
        Ok(())
    }
}

/// The absolute names that lead from `path` to a file, which need not exist.
fn follow_links(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    let mut next = std::path::absolute(path)?;
    while names.len() <= MAX_LINKS {
        let (Some(folder), Some(name)) = (next.parent(), next.file_name()) else {
            return Err(io::ErrorKind::InvalidFilename.into());
        };
        let folder = folder.canonicalize()?;
        names.push(folder.join(name));
        match fs::read_link(&next) {
            Ok(target) => next = folder.join(target),
            Err(_) => return Ok(names),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Other files may lie in a SavedModel's folder, such as the output of an earlier conversion.
fn is_part_of(model: &Path, name: &Path) -> bool {
    let folder = match model.file_stem() {
        _ if model.is_dir() => Some(model),
        Some(stem) if stem == "saved_model" => model.parent(),
        _ => None,
    };
    let is_same = |part: &Path| part.canonicalize().is_ok_and(|part| part == name);
    let holds = |part: PathBuf| part.canonicalize().is_ok_and(|part| name.starts_with(part));
    is_same(model)
        || folder
            .is_some_and(|folder| SAVED_MODEL_PARTS.iter().any(|part| holds(folder.join(part))))
}

/// A new file beside `target`, with the permissions that writing to `target` itself would leave.
fn temporary_for(target: &Path, existing: Option<Metadata>) -> io::Result<(File, Rename)> {
    let mut unfinished = unfinished();
    let folder = target.parent().unwrap_or(target);
    let temporary = tempfile::Builder::new()
        .prefix(".tflite-fuse-")
        .make_in(folder, |path| File::create_new(path))?;
    let (file, from) = temporary.into_parts();
    if let Some(existing) = existing {
        file.set_permissions(existing.permissions())?;
    }
    let rename = Rename { from: from.to_path_buf(), to: target.into() };
    unfinished.push(from);
    Ok((file, rename))
}
