//! The integer kernel of RESIZE_BILINEAR rounds its step to 10 bits, which shifts the far pixels.

use crate::backends::common::site::Site;
use crate::ir::fixed_dims;
use crate::ir::operators::{ResizeBilinear, Sampling};

const UNITS_PER_PIXEL: i64 = 1 << 10;

/// A bilinear resizing of which only the batch may be dynamic.
#[derive(Clone, Copy)]
pub struct Resizing {
    pub sampling: Sampling,
    /// Heights and widths.
    pub from: [i64; 2],
    pub to: [i64; 2],
}

impl Resizing {
    pub fn of(site: &Site) -> Option<Self> {
        let &ResizeBilinear(sampling) = site.op.get()?;
        let from = fixed_dims(site.x[ResizeBilinear::IMAGES].dims().get(1..4)?)?;
        let to = fixed_dims(site.y?.dims().get(1..3)?)?;
        Some(Self { sampling, from: [from[0], from[1]], to: [to[0], to[1]] })
    }

    pub fn suits_the_kernel(self) -> bool {
        // Pixel centres are half a step in.
        let units = UNITS_PER_PIXEL >> u32::from(self.sampling.half_pixel_centers);
        self.from.into_iter().zip(self.to).all(|(from, to)| {
            let corner = i64::from(self.sampling.align_corners && to > 1);
            from == 1 || (from - corner) * units % (to - corner) == 0
        })
    }
}
