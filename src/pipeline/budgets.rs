//! `--max-flash`. Only the finished file has a size, so the stages run again until it fits.

use crate::ir::{Bits, Program};
use crate::options::{Options, Size};
use crate::support::diagnostic::{Result, error};
use crate::tflite::write::{Attachment, Plan};

/// After so many attempts, the last gives every layer 4 bits.
const MAX_ATTEMPTS: usize = 4;

/// Scales and tiles differ a little from one attempt to the next.
const MARGIN: u64 = 64;

#[derive(Default)]
pub struct Flash {
    /// Those of the attempts so far.
    sizes: Vec<u64>,
}

impl Flash {
    /// If the file is too large and could be smaller, `options` become those for the next attempt.
    pub fn fits(
        &mut self,
        program: &Program,
        attachment: &Attachment,
        options: &mut Options,
    ) -> Result<bool> {
        let Some(Size(budget)) = options.max_flash else { return Ok(true) };
        let size = Plan::new(program, Some(attachment))?.size();
        if size <= budget {
            return Ok(true);
        }
        self.sizes.push(size);
        let (is_int8, has_all) =
            (options.bits() == Some(Bits::Eight), options.flash_to_save >= self.sizes[0]);
        if is_int8 && !has_all {
            // The last attempt may have saved more than it was asked to, and scales may have taken some back.
            let saved = self.sizes[0].saturating_sub(size).max(options.flash_to_save);
            options.flash_to_save = match saved + (size - budget) + MARGIN {
                // Weights can only halve.
                bytes if self.sizes.len() < MAX_ATTEMPTS && bytes < self.sizes[0] / 2 => bytes,
                _ => self.sizes[0],
            };
            return Ok(false);
        }
        let least = self.sizes.iter().copied().fold(size, u64::min);
        let error = error!(
            OverBudget,
            "--max-flash is {budget} bytes, and the least file that was found has {least}"
        );
        Err(error.with_help(match is_int8 {
            true => "allow that much, or make the model smaller; `--report FILE.html` shows the flash of each layer",
            false => "only a model with --quantize int8 can get int4 weights",
        }))
    }
}
