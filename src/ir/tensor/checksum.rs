//! The CRC-32C of a range that is read in pieces, in any order and on any thread.
//!
//! A CRC is linear: it is the sum of the pieces' CRCs, each multiplied by `x` to the power of the
//! number of bits after it. So a matrix that is read by columns needs no second pass.

/// Polynomials are bit-reversed, as in the CRC itself.
const POLYNOMIAL: u32 = 0x82f6_3b78;
const ONE: u32 = 1 << 31;

pub struct Tally {
    size: u64,
    /// The sum of earlier pieces, shifted to the end of the range.
    settled: u32,
    /// The sum of the latest pieces, shifted as far as `position`.
    pending: u32,
    position: u64,
    /// The latest distance between two pieces and its power, since the rows of a matrix repeat it.
    stride: (u64, u32),
    /// The sum over all pieces of `mark(end) - mark(start)`, in which shared boundaries cancel.
    boundaries: u64,
}

impl Tally {
    pub fn new(size: u64) -> Self {
        Self { size, settled: 0, pending: 0, position: 0, stride: (0, ONE), boundaries: 0 }
    }

    pub fn add(&mut self, start: u64, piece: &[u8]) {
        if start < self.position {
            (self.settled, self.pending, self.position) = (self.sum(), 0, start);
        }
        let distance = start - self.position;
        if distance > 0 && self.pending != 0 {
            if self.stride.0 != distance {
                self.stride = (distance, shift(distance));
            }
            self.pending = multiply(self.pending, self.stride.1);
        }
        self.pending = !crc32c::crc32c_append(!self.pending, piece);
        self.position = start + piece.len() as u64;
        self.boundaries =
            self.boundaries.wrapping_add(mark(self.position)).wrapping_sub(mark(start));
    }

    pub fn merge(&mut self, other: &Self) {
        self.settled ^= other.sum();
        self.boundaries = self.boundaries.wrapping_add(other.boundaries);
    }

    /// The checksum, if the pieces cover the range exactly once.
    pub fn crc32c(&self) -> Option<u32> {
        let complete = self.boundaries == mark(self.size).wrapping_sub(mark(0));
        complete.then(|| !(self.sum() ^ multiply(u32::MAX, shift(self.size))))
    }

    fn sum(&self) -> u32 {
        self.settled ^ multiply(self.pending, shift(self.size - self.position))
    }
}

/// Scatters positions, so that no other set of boundaries adds up to the same number.
fn mark(position: u64) -> u64 {
    let round = |x: u64| (x ^ x >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(round(position)))
}

const fn multiply(a: u32, mut b: u32) -> u32 {
    let (mut product, mut bit) = (0, 32);
    while bit > 0 {
        bit -= 1;
        product ^= b & (a >> bit & 1).wrapping_neg();
        b = b >> 1 ^ POLYNOMIAL & (b & 1).wrapping_neg();
    }
    product
}

/// `x` to the power of the number of bits in `bytes`.
fn shift(bytes: u64) -> u32 {
    const POWERS: [u32; 64] = {
        let (mut powers, mut bit) = ([ONE >> 8; 64], 1);
        while bit < 64 {
            powers[bit] = multiply(powers[bit - 1], powers[bit - 1]);
            bit += 1;
        }
        powers
    };
    (0..64).filter(|bit| bytes >> bit & 1 == 1).fold(ONE, |power, bit| multiply(power, POWERS[bit]))
}
