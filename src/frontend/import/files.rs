//! Opening the files of a model.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use bytes::Bytes;

use crate::ir::source::Asset;
use crate::support::diagnostic::{Diagnostic, Result, bail, ensure, error};
use crate::support::location::Location;

/// Twice what a protobuf can hold, which leaves room for one as text.
pub const MAX_READ: u64 = 4 << 30;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// The length of a regular file that is not a Git LFS pointer.
pub fn checked_length(path: &Location) -> Result<u64> {
    let failed = |error| Diagnostic::io("read", path.path(), &error);
    let Some(length) = path.length().map_err(failed)? else {
        bail!(Io, "cannot read {}: it is not a regular file", path.display())
    };
    let mut start = Vec::new();
    let file = path.open().map_err(failed)?;
    file.take(LFS_POINTER.len() as u64).read_to_end(&mut start).map_err(failed)?;
    if start == LFS_POINTER {
        let error = error!(Corrupt, "{} is a Git LFS pointer, not the file itself", path.display());
        return Err(error.with_help("run `git lfs pull` in its repository"));
    }
    Ok(length)
}

/// A whole file. It is read, since a mapped file that shrinks would end the process with SIGBUS.
pub fn read(path: &Location) -> Result<Bytes> {
    let length = checked_length(path)?;
    ensure!(length > 0, Corrupt, "{} is empty", path.display());
    read_range(path, 0, length)
}

pub fn read_range(path: &Location, offset: u64, length: u64) -> Result<Bytes> {
    ensure!(length <= MAX_READ, Limit, "{} is larger than {} GiB", path.display(), MAX_READ >> 30);
    let mut bytes = Vec::new();
    let mut fill = || {
        let mut file = path.open()?;
        file.seek(SeekFrom::Start(offset))?;
        bytes.try_reserve_exact(length as usize)?;
        file.take(length).read_to_end(&mut bytes)
    };
    let count = fill().map_err(|error| Diagnostic::io("read", path.path(), &error))?;
    ensure!(count as u64 == length, Io, "{} shrank while it was being read", path.display());
    Ok(bytes.into())
}

pub fn asset(path: Location) -> Asset {
    Asset { path, read }
}

/// The file that a model calls `name`. The check is on the name alone, because model caches make
/// folders of symbolic links.
pub fn inside(folder: &Location, name: &str) -> Result<Location> {
    let plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        !name.is_empty() && Path::new(name).components().all(plain),
        InvalidModel,
        "the file name `{name}` does not stay inside {}",
        folder.display()
    );
    Ok(folder.join(name))
}

/// Names the file in an error about its contents.
pub fn in_file(path: &Location) -> impl Fn(Diagnostic) -> Diagnostic {
    move |error| error.within(path.display())
}

/// The file that the model in `path` calls `name`. As a link it may lead only into the model's folder, or to where the
/// model's own link leads, as in a model cache.
pub fn beside(path: &Location, name: &str) -> Result<Location> {
    let file = inside(&path.folder(), name)?;
    if path.buffers().is_none() {
        let real =
            |path: &Path| path.canonicalize().map_err(|error| Diagnostic::io("read", path, &error));
        let (target, mut model) = (real(file.path())?, real(path.path())?);
        model.pop();
        let stays =
            target.starts_with(model) || target.starts_with(real(&path.folder().path().join("."))?);
        ensure!(
            stays,
            InvalidModel,
            "{} is a link that leads out of the model's folder",
            file.display()
        );
    }
    Ok(file)
}
