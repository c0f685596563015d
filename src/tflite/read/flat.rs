//! Reads a flatbuffer from a file, a page at a time, with every offset checked.
//!
//! The generated bindings need the whole file in memory or mapped, and a mapped file that shrinks
//! ends the process. Here, pages that hold only weights are never read.

use std::cell::{Cell, RefCell};

use crate::support::diagnostic::{Diagnostic, Result, bail, ensure, error};
use crate::support::location::{Location, Opened};

const PAGE: u64 = 4096;

/// The cache has this many places, and a page's number picks its place.
const CACHED_PAGES: usize = 1 << 12;

/// Tables can be shared, so a small file can stand for a huge tree. A real one takes a few
/// readings of each byte, because its tables share their layouts.
const MAX_READINGS: u64 = 32;
const MAX_READ_BYTES: u64 = 1 << 30;

/// A longer string is cut.
const MAX_STRING: u64 = 1 << 16;

pub struct Pages {
    file: RefCell<Opened>,
    pub length: u64,
    /// Each page with its start.
    cache: RefCell<Vec<(u64, Vec<u8>)>>,
    allowance: Cell<u64>,
}

impl Pages {
    pub fn open(location: &Location) -> Result<Self> {
        let failed = |error| Diagnostic::io("read", location.path(), &error);
        let Some(length) = location.length().map_err(failed)? else {
            bail!(Io, "cannot read {}: it is not a regular file", location.display());
        };
        let allowance = length.saturating_mul(MAX_READINGS).min(MAX_READ_BYTES).into();
        let file = location.open().map_err(failed)?.into();
        let places = length.div_ceil(PAGE).min(CACHED_PAGES as u64) as usize;
        Ok(Self { file, length, cache: vec![(u64::MAX, Vec::new()); places].into(), allowance })
    }

    pub fn check_range(&self, start: u64, size: u64) -> Result<()> {
        ensure!(
            start.checked_add(size).is_some_and(|end| end <= self.length),
            Corrupt,
            "it refers to {size} bytes at {start}, but has only {}, so it is cut short or damaged",
            self.length
        );
        Ok(())
    }

    /// Counts work that is like reading so many bytes.
    pub fn charge(&self, bytes: u64) -> Result<()> {
        let endless =
            || error!(Corrupt, "its description is too large or too repetitive to be real");
        self.allowance.set(self.allowance.get().checked_sub(bytes).ok_or_else(endless)?);
        Ok(())
    }

    /// How many more bytes may be read.
    pub fn allowance(&self) -> u64 {
        self.allowance.get()
    }

    #[inline]
    fn fill(&self, mut at: u64, mut bytes: &mut [u8]) -> Result<()> {
        let mut cache = self.cache.borrow_mut();
        while !bytes.is_empty() {
            let (start, page) = &mut cache[(at / PAGE % CACHED_PAGES as u64) as usize];
            if *start != at / PAGE * PAGE {
                (*start, *page) = (at / PAGE * PAGE, self.page(at / PAGE * PAGE)?);
            }
            let rest = &page[(at % PAGE) as usize..];
            let (part, later) = bytes.split_at_mut(rest.len().min(bytes.len()));
            part.copy_from_slice(&rest[..part.len()]);
            (at, bytes) = (at + part.len() as u64, later);
        }
        Ok(())
    }

    fn page(&self, start: u64) -> Result<Vec<u8>> {
        let mut page = vec![0; PAGE.min(self.length - start) as usize];
        let mut file = self.file.borrow_mut();
        file.read_exact_at(&mut page, start)
            .map_err(|cause| error!(Io, "cannot read it: {cause}"))?;
        Ok(page)
    }

    pub fn scalar<T: Scalar>(&self, at: u64) -> Result<T> {
        self.check_range(at, size_of::<T>() as u64)?;
        self.charge(size_of::<T>() as u64)?;
        let mut bytes = [0; 8];
        self.fill(at, &mut bytes[..size_of::<T>()])?;
        Ok(T::from_start(bytes))
    }

    pub fn text(&self, start: u64, size: u64) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(start, size.min(MAX_STRING))?).into_owned())
    }

    pub fn bytes(&self, start: u64, size: u64) -> Result<Vec<u8>> {
        self.check_range(start, size)?;
        self.charge(size)?;
        let mut bytes = vec![0; size as usize];
        self.fill(start, &mut bytes)?;
        Ok(bytes)
    }

    /// The table that the offset at `at` leads to. A flatbuffer starts with that of its root.
    pub fn table(&self, at: u64) -> Result<Table<'_>> {
        let start = self.follow(at)?;
        let layout = start.checked_add_signed(-i64::from(self.scalar::<i32>(start)?));
        let damaged = || error!(Corrupt, "the table at byte {start} is damaged");
        let layout = layout.ok_or_else(damaged)?;
        let layout_size = self.scalar::<u16>(layout)?;
        let is_sound = layout_size >= 4 && layout_size % 2 == 0;
        is_sound.then_some(Table { pages: self, start, layout, layout_size }).ok_or_else(damaged)
    }

    fn follow(&self, at: u64) -> Result<u64> {
        Ok(at + u64::from(self.scalar::<u32>(at)?))
    }
}

pub trait Scalar: Copy + Default {
    fn from_start(bytes: [u8; 8]) -> Self;
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            fn from_start(bytes: [u8; 8]) -> Self {
                Self::from_le_bytes(*bytes.first_chunk().expect("no scalar is larger"))
            }
        }
    )*};
}
scalars!(u8, i8, u16, u32, i32, u64, i64, f32);

/// Fields are named by the `VT_` constants of the generated bindings.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pages: &'a Pages,
    start: u64,
    layout: u64,
    layout_size: u16,
}

impl<'a> Table<'a> {
    fn position(self, field: u16) -> Result<Option<u64>> {
        if field >= self.layout_size {
            return Ok(None);
        }
        let offset = self.pages.scalar::<u16>(self.layout + u64::from(field))?;
        Ok((offset != 0).then(|| self.start + u64::from(offset)))
    }

    pub fn has(self, field: u16) -> Result<bool> {
        Ok(self.position(field)?.is_some())
    }

    /// The fields that are set.
    pub fn fields(self) -> Result<Vec<u16>> {
        let all = (4..self.layout_size).step_by(2);
        all.filter_map(|field| self.has(field).map(|has| has.then_some(field)).transpose())
            .collect()
    }

    /// The eight bytes from the start of a field of any type, or fewer and zeros at the end of the file.
    pub fn raw(self, field: u16) -> Result<[u8; 8]> {
        let mut bytes = [0; 8];
        if let Some(at) = self.position(field)? {
            self.pages.check_range(at, 1)?;
            self.pages.fill(at, &mut bytes[..(self.pages.length - at).min(8) as usize])?;
        }
        Ok(bytes)
    }

    pub fn optional<T: Scalar>(self, field: u16) -> Result<Option<T>> {
        self.position(field)?.map(|at| self.pages.scalar(at)).transpose()
    }

    /// For a field whose default is 0.
    pub fn get<T: Scalar>(self, field: u16) -> Result<T> {
        Ok(self.optional(field)?.unwrap_or_default())
    }

    pub fn table(self, field: u16) -> Result<Option<Self>> {
        self.position(field)?.map(|at| self.pages.table(at)).transpose()
    }

    /// Where a vector's elements start, and their count. An absent one is empty.
    pub fn extent(self, field: u16, element_size: usize) -> Result<(u64, u64)> {
        let Some(at) = self.position(field)? else { return Ok((0, 0)) };
        let vector = self.pages.follow(at)?;
        let count = u64::from(self.pages.scalar::<u32>(vector)?);
        self.pages.check_range(vector + 4, count * element_size as u64)?;
        Ok((vector + 4, count))
    }

    pub fn bytes(self, field: u16, element_size: usize) -> Result<Vec<u8>> {
        let (start, count) = self.extent(field, element_size)?;
        self.pages.bytes(start, count * element_size as u64)
    }

    pub fn scalars<T: Scalar>(
        self,
        field: u16,
    ) -> Result<impl ExactSizeIterator<Item = Result<T>>> {
        let (start, count) = self.extent(field, size_of::<T>())?;
        let at = move |index: usize| start + index as u64 * size_of::<T>() as u64;
        Ok((0..count as usize).map(move |index| self.pages.scalar(at(index))))
    }

    /// What `read` makes of each table in a vector. An error names the element.
    pub fn each<T>(
        self,
        field: u16,
        kind: &str,
        mut read: impl FnMut(Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (start, count) = self.extent(field, 4)?;
        let element = |index| {
            let table = self.pages.table(start + 4 * index);
            table.and_then(&mut read).map_err(|error| error.within(format_args!("{kind} {index}")))
        };
        (0..count).map(element).collect()
    }

    pub fn string(self, field: u16) -> Result<Option<String>> {
        let (start, size) = self.extent(field, 1)?;
        (size > 0).then(|| self.pages.text(start, size)).transpose()
    }
}
