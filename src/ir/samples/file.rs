//! Samples in NumPy's files: one `.npy` array, or an `.npz` archive of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use zip::ZipArchive;
use zip::result::ZipError;

use super::array::Array;
use super::binding::{Binder, FIRST_POSITION};
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};

/// Each array of one call is read through a file handle of its own.
const MAX_ARRAYS: usize = 512;

pub fn read(path: &Path, binder: &mut Binder) -> Result<()> {
    let unreadable = |error: io::Error| Diagnostic::io("read", path, &error);
    let open = || File::open(path).map(BufReader::new).map_err(unreadable);
    let mut file = open()?;
    if file.fill_buf().map_err(unreadable)?.starts_with(b"\x93NUMPY") {
        return binder.bind(None, None, vec![Array::from_npy(FIRST_POSITION, file)?]);
    }
    let damaged = |error: ZipError| {
        error!(Corrupt, "cannot read {} as an .npz or .npy file: {error}", path.display())
            .with_help("write the samples with numpy.savez(path, NAME=array)")
    };
    let mut archives = vec![ZipArchive::new(file).map_err(damaged)?];
    // An array is a stack of samples, unless its key starts with the number of a call.
    let mut groups = BTreeMap::<Option<u64>, Vec<(usize, String)>>::new();
    for (index, key) in archives[0].file_names().enumerate() {
        let key = key.map_err(damaged)?;
        let key = key.strip_suffix(".npy").unwrap_or(&key);
        let numbered = key.split_once('/').filter(|_| !binder.has_input(key));
        let numbered = numbered.and_then(|(number, name)| Some((Some(number.parse().ok()?), name)));
        let (number, name) = numbered.unwrap_or((None, key));
        groups.entry(number).or_default().push((index, name.to_owned()));
    }
    binder.total = Some(groups.len() as u64);
    for (number, members) in groups {
        ensure!(members.len() <= MAX_ARRAYS, Limit, "a sample has more than {MAX_ARRAYS} arrays");
        while archives.len() < members.len() {
            archives.push(ZipArchive::new(open()?).map_err(damaged)?);
        }
        let arrays = archives.iter_mut().zip(&members).map(|(archive, (index, name))| {
            Array::from_npy(name, archive.by_index(*index).map_err(damaged)?)
        });
        binder.bind(number, None, arrays.collect::<Result<_>>()?)?;
    }
    Ok(())
}
