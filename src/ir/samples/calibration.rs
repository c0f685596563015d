//! Where the samples come from.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::binding::{Binder, Call};
use super::file;
use super::hops::Hops;
use super::sample::Sample;
use super::stream::Stream;
use crate::ir::Program;
use crate::support::diagnostic::{Result, ensure};

/// Hears how many samples have run, and how many there are if that is known.
#[derive(Clone)]
pub struct Progress(pub Arc<dyn Fn(u64, Option<u64>) + Send + Sync>);

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Each kind can be read any number of times.
#[derive(Clone)]
pub enum Calibration {
    File(PathBuf),
    Stream(Arc<Stream>),
    /// Those of a source model, for its streaming form.
    InHops(Arc<(Calibration, Hops)>),
}

impl fmt::Debug for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            _ => f.write_str(".."),
        }
    }
}

impl From<PathBuf> for Calibration {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl Calibration {
    pub fn stream(samples: impl Iterator<Item = Sample> + Send + 'static) -> Self {
        Self::Stream(Arc::new(Stream::new(Box::new(samples))))
    }

    /// Gives `visit` each call in order, and the count of the samples if that is known. Inputs that go
    /// by position are those of `order`, and then the others.
    pub fn read(
        &self,
        program: &Program,
        order: &[String],
        visit: &mut dyn FnMut(Call, Option<u64>) -> Result<()>,
    ) -> Result<()> {
        if let Self::InHops(parts) = self {
            let (samples, hops) = &**parts;
            return samples.read(&hops.taker(program)?, order, &mut |whole, total| {
                hops.calls(program, &whole)?.into_iter().try_for_each(|call| visit(call, total))
            });
        }
        let mut binder = Binder::new(program, order, visit);
        match self {
            Self::InHops(_) => {}
            Self::File(path) => file::read(path, &mut binder)?,
            Self::Stream(samples) => samples.read(&mut binder)?,
        }
        ensure!(
            binder.calls > 0,
            InvalidOption,
            "there are no samples, and calibration needs at least one"
        );
        Ok(())
    }
}
