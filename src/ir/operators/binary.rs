//! Functions of two operands, and the choice between two. All broadcast.

use super::broadcast::{integers, zip_f32};
use crate::ir::DType::{Bool, F32, I64, U32};
use crate::ir::operators::{Activation, broadcast_shape, check_type, positions, spread_elements};
use crate::ir::{
    AxisMap, Bits, DType, Dim, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands,
    Operator, Run, Scaling, Tensor, Work, no_effect, operands, option, options,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

/// Only `Add`, `Sub`, `Mul` and `Div` of float32 can have an activation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pairwise(pub Binary, pub Activation);

operands!(Pairwise { LEFT: Data, RIGHT: Data });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    FloorDiv,
    FloorMod,
    Pow,
    Maximum,
    Minimum,
    SquaredDifference,
    Atan2,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    And,
    Or,
    BitwiseXor,
    RightShift,
}

impl Operator for Pairwise {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (&Self(kind, activation), [left, right]) = (self, x.first());
        let dtype = left.dtype;
        check_type(kind.is_defined(dtype), dtype)?;
        let fits = activation == Activation::None || kind.takes_activation() && dtype == F32;
        ensure!(fits, InvalidModel, "{kind:?} of {dtype} cannot have an activation");
        let shape = broadcast_shape([left.dims(), right.dims()])?;
        if kind.is_comparison() {
            return Ok(vec![Fact::new(Bool, shape)]);
        }
        let elements = kind
            .of_sizes(left, right, &shape)
            .filter(|_| x.iter().any(|side| side.tensor().is_none()));
        Ok(vec![elements.into_iter().fold(Fact::new(dtype, shape), Fact::with_elements)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let (&Self(kind, activation), [left, right]) = (self, x.first());
        let (dtype, shape) = (left.dtype(), run.shape()?);
        let pairs = positions(left.shape(), &shape).zip(positions(right.shape(), &shape));
        let both = [left, right];
        match (kind, dtype) {
            (Binary::Add, F32) => zip_f32(both, run, activation, |x, y| x + y),
            (Binary::Sub, F32) => zip_f32(both, run, activation, |x, y| x - y),
            (Binary::Mul, F32) => zip_f32(both, run, activation, |x, y| x * y),
            (Binary::Div, F32) => zip_f32(both, run, activation, |x, y| x / y),
            (Binary::SquaredDifference, F32) => zip_f32(both, run, activation, |x, y| {
                Binary::SquaredDifference.of_reals(F32, x.into(), y.into()) as f32
            }),
            (_, F32) => {
                zip_f32(both, run, activation, |x, y| kind.of_reals(F32, x.into(), y.into()) as f32)
            }
            (_, DType::String) => {
                let (left, right) = (left.strings()?, right.strings()?);
                run.ints(pairs.map(|(i, j)| kind.compare(&left[i], &right[j]).into()))
            }
            _ if dtype.is_float() => {
                let (left, right) = (left.floats()?, right.floats()?);
                run.floats(pairs.map(|(i, j)| kind.of_reals(dtype, left[i], right[j])))
            }
            _ => {
                let (left, right) = (integers(left)?, integers(right)?);
                let values =
                    pairs.map(|(i, j)| Ok(kind.of_integers(dtype, left[i], right[j])? as i64));
                run.ints(values.collect::<Result<Vec<_>>>()?)
            }
        }
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let [left, right] = x.first();
        let deep = left.dims() != right.dims() && left.dims().len().max(right.dims().len()) > 4;
        let (code, version) = match (self.0, left.dtype) {
            (Binary::Add, I64) => (B::ADD, (4, "2.6.0")),
            (Binary::Add, _) => (B::ADD, FIRST_RELEASE),
            (Binary::Sub, I64) => (B::SUB, (4, "2.4.0")),
            (Binary::Sub, _) => (B::SUB, if deep { (3, "2.3.0") } else { (1, "1.6.0") }),
            (Binary::Mul, U32) => (B::MUL, (7, "2.13.0")),
            (Binary::Mul, I64) => (B::MUL, (5, "2.6.0")),
            (Binary::Mul, _) => (B::MUL, FIRST_RELEASE),
            (Binary::Div, _) => (B::DIV, if deep { (2, "2.3.0") } else { (1, "1.6.0") }),
            (Binary::FloorDiv, F32) => (B::FLOOR_DIV, (2, "1.14.0")),
            (Binary::FloorDiv, _) => (B::FLOOR_DIV, (1, "1.14.0")),
            (Binary::FloorMod, _) => (B::FLOOR_MOD, (1, "1.13.0")),
            (Binary::Pow, _) => (B::POW, (1, "1.10.0")),
            (Binary::Maximum, _) => (B::MAXIMUM, if deep { (3, "2.3.0") } else { (1, "1.14.0") }),
            (Binary::Minimum, _) => (B::MINIMUM, if deep { (3, "2.3.0") } else { (1, "1.14.0") }),
            (Binary::SquaredDifference, _) => (B::SQUARED_DIFFERENCE, (1, "1.13.1")),
            (Binary::Atan2, _) => (B::ATAN2, (1, "2.10.0")),
            (Binary::Equal, DType::String) => (B::EQUAL, (3, "2.3.0")),
            (Binary::Equal, _) => (B::EQUAL, (1, "1.14.0")),
            (Binary::NotEqual, DType::String) => (B::NOT_EQUAL, (3, "2.3.0")),
            (Binary::NotEqual, _) => (B::NOT_EQUAL, (1, "1.14.0")),
            (Binary::Less, _) => (B::LESS, (1, "1.14.0")),
            (Binary::LessEqual, _) => (B::LESS_EQUAL, (1, "1.14.0")),
            (Binary::Greater, _) => (B::GREATER, (1, "1.14.0")),
            (Binary::GreaterEqual, _) => (B::GREATER_EQUAL, (1, "1.14.0")),
            (Binary::And, _) => (B::LOGICAL_AND, (1, "1.11.0")),
            (Binary::Or, _) => (B::LOGICAL_OR, (1, "1.11.0")),
            (Binary::BitwiseXor, _) => (B::BITWISE_XOR, (1, "2.13.0")),
            (Binary::RightShift, _) => (B::RIGHT_SHIFT, (1, "2.13.0")),
        };
        let fused_activation_function = self.1.into();
        let options = match self.0 {
            Binary::Add => {
                options!(AddOptions AddOptionsArgs { fused_activation_function, pot_scale_int16: false })
            }
            Binary::Sub => {
                options!(SubOptions SubOptionsArgs { fused_activation_function, pot_scale_int16: false })
            }
            Binary::Mul => options!(MulOptions MulOptionsArgs { fused_activation_function }),
            Binary::Div => options!(DivOptions DivOptionsArgs { fused_activation_function }),
            _ => None,
        };
        Encoding::builtin(code, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        Self::decode_any(from).filter(|op| {
            op.1 == Activation::None || from.x.get(Self::LEFT).is_some_and(|x| x.dtype == F32)
        })
    }

    fn integers(&self) -> Integers {
        match self.0 {
            Binary::Add => Scaling::Free.since((2, "1.14.0"), (3, "2.4.0")),
            Binary::Sub => Scaling::Free.since((2, "1.14.0"), (5, "2.4.0")),
            Binary::Mul => Scaling::Free.since((3, "1.15.0"), (4, "2.3.0")),
            Binary::Maximum | Binary::Minimum => Scaling::Moves.since((2, "1.14.0"), (4, "2.3.0")),
            Binary::SquaredDifference => Scaling::Free.only(Bits::Eight, (2, "2.5.0")),
            // Their int8 kernels abort on a scale of 1 or more, and are coarse on a small one.
            kind if kind.is_comparison() => Scaling::Orders.without_kernel(),
            _ => Integers::NONE,
        }
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

impl Pairwise {
    /// Like [`Operator::decode`], with an activation on any type.
    pub(super) fn decode_any(from: &Encoded) -> Option<Self> {
        let kind = match from.code {
            B::ADD => Binary::Add,
            B::SUB => Binary::Sub,
            B::MUL => Binary::Mul,
            B::DIV => Binary::Div,
            B::FLOOR_DIV => Binary::FloorDiv,
            B::FLOOR_MOD => Binary::FloorMod,
            B::POW => Binary::Pow,
            B::MAXIMUM => Binary::Maximum,
            B::MINIMUM => Binary::Minimum,
            B::SQUARED_DIFFERENCE => Binary::SquaredDifference,
            B::ATAN2 => Binary::Atan2,
            B::EQUAL => Binary::Equal,
            B::NOT_EQUAL => Binary::NotEqual,
            B::LESS => Binary::Less,
            B::LESS_EQUAL => Binary::LessEqual,
            B::GREATER => Binary::Greater,
            B::GREATER_EQUAL => Binary::GreaterEqual,
            B::LOGICAL_AND => Binary::And,
            B::LOGICAL_OR => Binary::Or,
            B::BITWISE_XOR => Binary::BitwiseXor,
            B::RIGHT_SHIFT => Binary::RightShift,
            _ => return None,
        };
        let activation = match kind {
            Binary::Add => {
                no_effect!(from, AddOptions: VT_POT_SCALE_INT16);
                option!(from, AddOptions::VT_FUSED_ACTIVATION_FUNCTION)
            }
            Binary::Sub => {
                no_effect!(from, SubOptions: VT_POT_SCALE_INT16);
                option!(from, SubOptions::VT_FUSED_ACTIVATION_FUNCTION)
            }
            Binary::Mul => option!(from, MulOptions::VT_FUSED_ACTIVATION_FUNCTION),
            Binary::Div => option!(from, DivOptions::VT_FUSED_ACTIVATION_FUNCTION),
            _ => Activation::None,
        };
        Some(Self(kind, Activation::of_layer(activation)?))
    }
}

impl Binary {
    /// The operator, without an activation.
    pub const fn plain(self) -> Pairwise {
        Pairwise(self, Activation::None)
    }

    pub fn takes_activation(self) -> bool {
        matches!(self, Self::Add | Self::Sub | Self::Mul | Self::Div)
    }

    pub fn commutes(self) -> bool {
        use Binary::*;
        matches!(
            self,
            Add | Mul
                | Maximum
                | Minimum
                | SquaredDifference
                | Equal
                | NotEqual
                | And
                | Or
                | BitwiseXor
        )
    }

    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
    }

    fn is_defined(self, dtype: DType) -> bool {
        match self {
            Self::And | Self::Or => dtype == Bool,
            Self::Equal | Self::NotEqual => !dtype.is_complex(),
            Self::BitwiseXor | Self::RightShift => dtype.is_integer(),
            Self::Atan2 => dtype.is_float(),
            _ => dtype.is_number(),
        }
    }

    /// What is known of each element of the result, if the operands are like shapes.
    pub fn of_sizes(self, left: &Fact, right: &Fact, shape: &[Dim]) -> Option<Vec<Dim>> {
        let pairs = spread_elements(left, shape)?.into_iter().zip(spread_elements(right, shape)?);
        Some(pairs.map(|(x, y)| self.of_dims(left.dtype, x, y)).collect())
    }

    /// One element of the result, given what is known of the operands'. A comparison gives 0 or 1.
    fn of_dims(self, dtype: DType, x: Dim, y: Dim) -> Dim {
        let range = |dim| match dim {
            Dim::Fixed(x) => (x, x),
            Dim::Symbol(_) => (0, i32::MAX.into()),
            Dim::Unknown => (i64::MIN, i64::MAX),
        };
        let ((x_low, x_high), (y_low, y_high)) = (range(x), range(y));
        let decided = |holds: bool| Dim::Fixed(holds.into());
        match (self, x, y) {
            (_, Dim::Fixed(x), Dim::Fixed(y)) => {
                self.of_integers(dtype, x.into(), y.into()).ok().map(|z| z as i64).into()
            }
            (Self::Add, ..) => x + y,
            (Self::Mul, ..) => x * y,
            (Self::Sub, ..) if x == y => Dim::Fixed(0),
            (Self::Sub, _, Dim::Fixed(0)) | (Self::Div | Self::FloorDiv, _, Dim::Fixed(1)) => x,
            (Self::FloorMod, _, Dim::Fixed(1)) => Dim::Fixed(0),
            (Self::Maximum, ..) if x == y || x_low >= y_high => x,
            (Self::Maximum, ..) if y_low >= x_high => y,
            (Self::Minimum, ..) if x == y || x_high <= y_low => x,
            (Self::Minimum, ..) if y_high <= x_low => y,
            _ if !self.is_comparison() => Dim::Unknown,
            _ if x == y => decided(self.compare(0, 0)),
            (Self::Equal | Self::NotEqual, ..) if x_low <= y_high && y_low <= x_high => {
                Dim::Unknown
            }
            _ => decided(self.compare(x_low, y_high)).join(decided(self.compare(x_high, y_low))),
        }
    }

    pub fn compare<T: PartialOrd>(self, x: T, y: T) -> bool {
        match self {
            Self::Less => x < y,
            Self::LessEqual => x <= y,
            Self::Greater => x > y,
            Self::GreaterEqual => x >= y,
            Self::NotEqual => x != y,
            _ => x == y,
        }
    }

    #[inline(always)]
    pub(super) fn of_reals(self, dtype: DType, x: f64, y: f64) -> f64 {
        match self {
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Div => x / y,
            Self::FloorDiv if dtype == DType::F64 => (x / y).floor(),
            // The quotient is rounded first, so 1 // 0.1 is 10.
            Self::FloorDiv => f64::from((x / y) as f32).floor(),
            Self::FloorMod => match x % y {
                rest if rest != 0.0 && (rest < 0.0) != (y < 0.0) => rest + y,
                rest => rest,
            },
            Self::Pow => libm::pow(x, y),
            Self::Maximum | Self::Minimum if x.is_nan() || y.is_nan() => f64::NAN,
            Self::Maximum => x.max(y),
            Self::Minimum => x.min(y),
            Self::SquaredDifference => (x - y) * (x - y),
            Self::Atan2 => libm::atan2(x, y),
            _ => self.compare(x, y).into(),
        }
    }

    pub fn of_integers(self, dtype: DType, x: i128, y: i128) -> Result<i128> {
        let floor_mod = || (x % y + y) % y;
        Ok(match self {
            Self::Div | Self::FloorDiv | Self::FloorMod if y == 0 => {
                bail!(InvalidModel, "an integer is divided by zero")
            }
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x.wrapping_mul(y),
            Self::Div => x / y,
            Self::FloorDiv => (x - floor_mod()) / y,
            Self::FloorMod => floor_mod(),
            Self::Pow => {
                ensure!(y >= 0, InvalidModel, "an integer is raised to a negative power");
                let step = |power: i128, bit: u32| {
                    power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })
                };
                (0..64).rev().fold(1, step)
            }
            Self::Maximum | Self::Or => x.max(y),
            Self::Minimum | Self::And => x.min(y),
            Self::SquaredDifference => (x - y).wrapping_mul(x - y),
            Self::BitwiseXor => x ^ y,
            Self::RightShift => x >> y.clamp(0, dtype.bits() as i128 - 1),
            _ => self.compare(x, y).into(),
        })
    }
}
