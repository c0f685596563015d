//! Writes a `.tflite` file as a C array, with a header, for firmware that has no file system.

mod header;
mod self_test;
mod text;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use crate::ir::Program;
use crate::report::Report;
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};
use crate::tflite::write::Plan;

const EXTENSIONS: [&str; 4] = ["c", "cc", "cpp", "cxx"];
/// No larger object fits a 32-bit machine.
const MAX_BYTES: u64 = 1 << 31;
const BYTES_PER_LINE: usize = 16;
const HEX: &[u8; 16] = b"0123456789abcdef";

const NOTICE: &str =
    concat!("/* Written by tflite-fuse ", env!("CARGO_PKG_VERSION"), ". Do not edit. */");

/// What the notice of every release has, and how far into a file it is looked for. A formatter may
/// have put a licence in front.
const MARK: &str = "Written by tflite-fuse";
const MARKED_WITHIN: u64 = 1 << 12;

/// The array has the alignment that the file gives its weights.
const ALIGNED: &str = "\
#if defined(__GNUC__)
__attribute__((aligned(16)))
#elif defined(__cplusplus)
alignas(16)
#else
_Alignas(16)
#endif";

/// A source file and its header, which take their names from the path of the first.
pub struct Sources {
    pub header: PathBuf,
    source: PathBuf,
    array: String,
}

impl Sources {
    pub fn new(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default();
        ensure!(
            EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)),
            InvalidOption,
            "--format c writes a source file and a header, so the output's name must end in .c, .cc, .cpp or .cxx"
        );
        let array = text::array_name(&path.file_stem().unwrap_or_default().to_string_lossy());
        let header = path.with_extension("h");
        [path, &header].into_iter().try_for_each(check_replaceable)?;
        Ok(Self { header, source: path.into(), array })
    }

    /// `labels` are those of some outputs, by their names.
    pub fn header_text(
        &self,
        program: &Program,
        report: &Report,
        labels: &[(String, Vec<String>)],
    ) -> String {
        header::Header { array: &self.array, program, report, labels }.to_string()
    }

    /// It repeats the header's declarations, because not every file name can follow `#include`.
    pub fn write_source(
        &self,
        plan: &Plan,
        sink: impl Write,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<()> {
        ensure!(plan.size() < MAX_BYTES, Limit, "a C array must be smaller than 2 GiB");
        let (array, declarations) = (&self.array, header::declarations(&self.array));
        let failed = |error| Diagnostic::io("write", &self.source, &error);
        let mut sink = BufWriter::with_capacity(1 << 16, sink);
        write!(sink, "{NOTICE}\n\n{declarations}\n{ALIGNED}\nconst unsigned char {array}[] = {{")
            .map_err(failed)?;
        plan.write_to(&mut Elements { sink: &mut sink, column: 0 }, progress)?;
        write!(sink, "\n}};\n\nconst size_t {array}_size = sizeof {array};\n").map_err(failed)?;
        sink.flush().map_err(failed)
    }
}

/// Source files that people wrote lie in the same folders, under the same kind of names.
fn check_replaceable(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        let read =
            File::open(path).and_then(|file| file.take(MARKED_WITHIN).read_to_end(&mut start));
        read.map_err(|error| Diagnostic::io("read", path, &error))?;
    }
    if start.is_empty() || String::from_utf8_lossy(&start).contains(MARK) {
        return Ok(());
    }
    let error = error!(
        InvalidOption,
        "{} is there already, and tflite-fuse did not write it",
        path.display()
    );
    Err(error.with_help("give the output another name, or remove that file"))
}

/// Turns bytes into the elements of an initializer.
struct Elements<W> {
    sink: W,
    column: usize,
}

impl<W: Write> Write for Elements<W> {
    /// Takes as many bytes as finish the line.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(BYTES_PER_LINE - self.column);
        if self.column == 0 && count > 0 {
            self.sink.write_all(b"\n ")?;
        }
        let mut line = [*b" 0x00,"; BYTES_PER_LINE];
        for (element, &byte) in line.iter_mut().zip(bytes) {
            (element[3], element[4]) = (HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]);
        }
        self.sink.write_all(line[..count].as_flattened())?;
        self.column = (self.column + count) % BYTES_PER_LINE;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
