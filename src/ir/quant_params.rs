//! How integers stand for real numbers, by LiteRT's quantization specification.

use std::fmt;

use rayon::prelude::*;

use super::DType;

/// Adding this to a small float and taking it off again rounds it. Unlike `round`, that becomes
/// vector instructions on every processor.
pub const ROUNDING: f32 = (3 << 22) as f32;

/// Products of a few scales must stay normal numbers.
pub const LEAST_SCALE: f32 = 1e-18;

/// Per-tensor quantization parameters. A quantized value `q` of `dtype` stands for `scale * (q - zero)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantParams {
    pub dtype: DType,
    pub scale: f32,
    pub zero: i32,
}

/// The integer types of activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bits {
    Eight,
    Sixteen,
}

impl Bits {
    pub const BOTH: [Self; 2] = [Self::Eight, Self::Sixteen];

    pub fn of(dtype: DType) -> Self {
        if dtype.size() == Some(1) { Self::Eight } else { Self::Sixteen }
    }

    pub fn dtype(self) -> DType {
        [DType::I8, DType::I16][self as usize]
    }
}

/// The reals from `low` to `high`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Range {
    pub low: f32,
    pub high: f32,
}

impl Range {
    pub const ALL: Self = Self { low: f32::NEG_INFINITY, high: f32::INFINITY };

    pub const fn new(low: f32, high: f32) -> Self {
        Self { low, high }
    }

    /// The least that holds 0 and each finite element. Models pad and mask with the lowest float32 as
    /// they do with minus infinity, so neither counts.
    pub fn of(elements: &[f32]) -> Self {
        const LANES: usize = 32;
        const COUNTED: Range = Range::new(f32::MIN / 2.0, f32::MAX);
        // Comparisons in lanes become vector instructions, and skip NaN.
        let of_piece = |piece: &[f32]| {
            let ((whole, rest), mut lows, mut highs) =
                (piece.as_chunks::<LANES>(), [0f32; LANES], [0f32; LANES]);
            for lanes in whole {
                for (at, &x) in lanes.iter().enumerate() {
                    lows[at] = if x < lows[at] { x } else { lows[at] };
                    highs[at] = if x > highs[at] { x } else { highs[at] };
                }
            }
            let is_counted = |x: &&f32| (COUNTED.low..=COUNTED.high).contains(x);
            let ends = [lows, highs].concat();
            let decisive = if ends.iter().all(|end| is_counted(&end)) { &ends } else { piece };
            decisive
                .iter()
                .chain(rest)
                .filter(is_counted)
                .fold(Self::default(), |range, &x| range.hull(Self::new(x, x)))
        };
        elements.par_chunks(1 << 17).map(of_piece).reduce(Self::default, Self::hull)
    }

    /// The least that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// What clamping to `bounds` leaves of it.
    pub fn within(self, bounds: Self) -> Self {
        let clamp = |x: f32| x.max(bounds.low).min(bounds.high);
        Self::new(clamp(self.low), clamp(self.high))
    }

    pub fn times(self, factor: f32) -> Self {
        Self::new(self.low * factor, self.high * factor)
    }

    pub fn width(self) -> f32 {
        self.high - self.low
    }

    pub fn magnitude(self) -> f32 {
        self.high.max(-self.low)
    }
}

impl QuantParams {
    pub const fn new(dtype: DType, scale: f32, zero: i32) -> Self {
        Self { dtype, scale, zero }
    }

    /// The finest that holds `range` and 0. With 16 bits, kernels want a zero point of 0.
    pub fn covering(range: Range, bits: Bits) -> Self {
        let range = match range.hull(Range::default()) {
            // The room past an end can take a huge range to infinity.
            range if range.width() > 0.0 => {
                Range::new(range.low.max(f32::MIN), range.high.min(f32::MAX))
            }
            _ => Range::new(-1.0, 1.0),
        };
        if bits == Bits::Sixteen {
            return Self::new(DType::I16, (range.magnitude() / 32767.0).max(LEAST_SCALE), 0);
        }
        let scale = (range.high / 255.0 - range.low / 255.0).max(LEAST_SCALE);
        Self::new(DType::I8, scale, (-range.low / scale).round().min(255.0) as i32 - 128)
    }

    /// The same reals in int8 or in uint8. It leaves other types as they are.
    pub fn in_bytes_of(self, dtype: DType) -> Self {
        match (self.dtype, dtype) {
            (DType::I8, DType::U8) => Self::new(dtype, self.scale, self.zero + 128),
            (DType::U8, DType::I8) => Self::new(dtype, self.scale, self.zero - 128),
            _ => self,
        }
    }

    pub fn bits(self) -> Bits {
        Bits::of(self.dtype)
    }

    /// The lowest and the highest quantized value.
    pub fn limits(self) -> [i32; 2] {
        match self.dtype {
            DType::U8 => [0, 255],
            DType::I8 => [-128, 127],
            DType::I16 => [-32768, 32767],
            _ => [i32::MIN, i32::MAX],
        }
    }

    pub fn range(self) -> Range {
        let [low, high] = self.limits().map(|integer| self.real(integer));
        Range::new(low, high)
    }

    pub fn real(self, integer: i32) -> f32 {
        (integer - self.zero) as f32 * self.scale
    }

    /// By how many steps its quantized values can be off when `other` takes them as they are, if that is
    /// more than rounding.
    pub fn gap(self, other: Self) -> Option<f32> {
        const HARMLESS_STEPS: f32 = 2.0;
        let real = |of: Self, integer: i32| {
            f64::from(of.scale) * (f64::from(integer) - f64::from(of.zero))
        };
        let [low, high] =
            self.limits().map(|integer| (real(other, integer) - real(self, integer)).abs());
        Some(low.max(high) as f32 / self.scale).filter(|&steps| steps > HARMLESS_STEPS)
    }

    /// The nearest quantized value. NaN gets the lowest.
    pub fn quantize(self, x: f32) -> i32 {
        let [first, last] = self.limits();
        ((x / self.scale).round() + self.zero as f32).max(first as f32).min(last as f32) as i32
    }

    /// Moves each element to the nearest real of the quantization.
    pub fn snap(self, elements: &mut [f32]) {
        if self.dtype == DType::I32 {
            return elements.iter_mut().for_each(|x| *x = self.real(self.quantize(*x)));
        }
        let nearest = self.nearest();
        elements.iter_mut().for_each(|x| *x = nearest(*x));
    }

    /// Likewise for one element, on a quantization of up to 16 bits.
    pub fn nearest(self) -> impl Fn(f32) -> f32 {
        let [first, last] = self.limits().map(|integer| (integer - self.zero) as f32);
        move |x| ((x / self.scale).max(first).min(last) + ROUNDING - ROUNDING) * self.scale
    }
}

impl fmt::Display for QuantParams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}*({}-({}))", self.scale, self.dtype, self.zero)
    }
}
