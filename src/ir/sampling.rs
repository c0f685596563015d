//! Which pixels a resize reads. Positions are found in float32, because rounding decides the pixels.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

impl Sampling {
    /// Input pixels for each output pixel.
    pub fn step(self, from: i64, to: i64) -> f32 {
        let corner = i64::from(self.align_corners && to > 1);
        (from - corner) as f32 / (to - corner) as f32
    }

    /// The input pixel that output pixel `at` repeats.
    pub fn nearest(self, at: i64, from: i64, to: i64) -> i64 {
        let exact = (at as f32 + self.centre()) * self.step(from, to);
        (if self.align_corners { exact.round() } else { exact } as i64).min(from - 1)
    }

    /// The two input pixels that output pixel `at` blends, and the share of the second.
    pub fn neighbours(self, at: i64, from: i64, to: i64) -> ([i64; 2], f32) {
        let exact = (at as f32 + self.centre()) * self.step(from, to) - self.centre();
        (
            [exact.floor(), exact.ceil()].map(|at| (at as i64).clamp(0, from - 1)),
            exact - exact.floor(),
        )
    }

    /// Where the centre of a pixel is, counted from its index.
    pub fn centre(self) -> f32 {
        if self.half_pixel_centers { 0.5 } else { 0.0 }
    }
}
