//! Finds out whether two tensors have the same elements, reading as little as possible.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;

use super::{Data, Tensor};
use crate::support::diagnostic::Result;

impl Tensor {
    /// A number that tensors share if they are made in the same way from data with equal checksums.
    /// Of stored data without one it reads a few bytes. It proves nothing.
    pub fn fingerprint(&self) -> u64 {
        *self.shared.fingerprint.get_or_init(|| {
            let mut hasher = DefaultHasher::new();
            (self.dtype, self.len()).hash(&mut hasher);
            match self.data() {
                Data::Bytes(bytes) => crc32c::crc32c(bytes).hash(&mut hasher),
                Data::Stored(range) => {
                    range.stored.crc32c.ok_or_else(|| range.stored.excerpts()).hash(&mut hasher)
                }
                Data::Strings(strings) => strings.hash(&mut hasher),
                Data::Chain(parts) => {
                    parts.iter().for_each(|x| x.1.fingerprint().hash(&mut hasher))
                }
                Data::View(view) => {
                    (view.base.fingerprint(), view.window.merged()).hash(&mut hasher)
                }
                Data::Computed(step) => {
                    step.inputs.iter().for_each(|input| input.fingerprint().hash(&mut hasher));
                }
            }
            hasher.finish()
        })
    }

    /// Whether two tensors of numbers have the same type and the same bytes.
    pub fn has_same_elements(&self, other: &Self) -> Result<bool> {
        if (self.dtype, self.len()) != (other.dtype, other.len()) {
            return Ok(false);
        }
        let compare = |parts: &[_]| match parts[0] == parts[1] {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        Ok(self.has_same_source(other) || Self::scan(&[self, other], compare)?.is_continue())
    }

    fn has_same_source(&self, other: &Self) -> bool {
        match (self.data(), other.data()) {
            (Data::View(a), Data::View(b)) => {
                a.window.merged() == b.window.merged() && a.base.has_same_source(&b.base)
            }
            _ => Arc::ptr_eq(&self.shared, &other.shared),
        }
    }
}
