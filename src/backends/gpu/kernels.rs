//! What the accelerator does with each builtin. `tests/backends/test_target_tables.py` holds this against it.

use Placement::{Cpu, Faulty, Gpu};

use crate::backends::common::site::Site;
use crate::ir::DType::{BF16, Bool, F16, F32, I8, I16, I32, U8, U16, U32};
use crate::ir::operators::*;
use crate::ir::{DType, Dim, Fact, Op, Operands, Role, element_count};
use crate::support::schema::BuiltinOperator as B;
use std::collections::HashSet;

pub const MAX_RANK: usize = 4;

/// It keeps the last axis in slices of this many elements.
pub const LANES: i64 = 4;

/// On a longer axis, ARG_MAX does not pick the first of equal elements.
const MAX_IN_ORDER: i64 = 64;

/// A scalar constant travels as float32, which holds the integers up to this.
const MAX_EXACT: f64 = (1 << 24) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Gpu,
    /// It does not claim the node, for this reason.
    Cpu(&'static str),
    /// It claims the node and then is wrong, crashes or fails to load, in this case.
    Faulty(&'static str),
}

pub const LACKS_FORM: &str = "its kernel lacks this form";

/// The types of constants that it can hold as tensors of its own.
pub const CONSTANT_TYPES: &[DType] = &[F32, F16, I32, Bool];

const REAL: &[DType] = &[F32, F16];
const COUNTED: &[DType] = &[F32, F16, I8, U8, I16, I32];
pub const MOVED: &[DType] = &[F32, F16, BF16, Bool, I8, U8, I16, U16, I32, U32];

/// The types of computed tensors that it claims an operator in, and the last version that it knows.
fn row(code: B) -> Option<(&'static [DType], i32)> {
    const ANY: i32 = i32::MAX;
    Some(match code {
        B::ADD | B::MUL | B::MAXIMUM | B::MINIMUM => (COUNTED, 4),
        B::SUB | B::DIV | B::FLOOR_DIV | B::FLOOR_MOD | B::NEG | B::RIGHT_SHIFT => (COUNTED, 2),
        B::ABS | B::SIGN | B::SQUARE | B::SQRT | B::RSQRT | B::EXP | B::LOG | B::SIN | B::COS => {
            (REAL, 2)
        }
        B::FLOOR
        | B::CEIL
        | B::ROUND
        | B::TANH
        | B::LOGISTIC
        | B::ELU
        | B::GELU
        | B::HARD_SWISH => (REAL, 2),
        B::RELU | B::RELU6 | B::RELU_N1_TO_1 | B::LEAKY_RELU | B::PRELU => (REAL, 2),
        B::POW | B::ATAN2 | B::SQUARED_DIFFERENCE | B::SOFTMAX | B::CUMSUM | B::MEAN => (REAL, 2),
        B::EQUAL | B::NOT_EQUAL | B::LESS | B::LESS_EQUAL | B::GREATER | B::GREATER_EQUAL => {
            (MOVED, 2)
        }
        B::LOGICAL_AND | B::LOGICAL_OR | B::LOGICAL_NOT | B::REDUCE_ALL | B::REDUCE_ANY => {
            (&[Bool], ANY)
        }
        B::SUM | B::REDUCE_MAX | B::REDUCE_MIN | B::REDUCE_PROD | B::TILE => (COUNTED, ANY),
        B::SELECT_V2 | B::RESHAPE => (MOVED, 1),
        B::STRIDED_SLICE => (MOVED, 2),
        B::CAST | B::BITCAST | B::CONCATENATION | B::PACK | B::GATHER | B::PAD | B::PADV2 => {
            (MOVED, ANY)
        }
        B::REVERSE_V2 | B::SLICE | B::TRANSPOSE | B::DYNAMIC_UPDATE_SLICE => (MOVED, ANY),
        B::SPLIT | B::UNPACK | B::MIRROR_PAD | B::SPACE_TO_DEPTH | B::DEPTH_TO_SPACE => {
            (&[F32, F16, I8, U8], ANY)
        }
        B::SPLIT_V => (&[F32, F16, U8], 1),
        B::ARG_MAX => (&[F32, F16, I32, I8, U8], ANY),
        B::TOPK_V2 | B::ONE_HOT => (&[F32, F16, I32, I8, U8], 1),
        B::EMBEDDING_LOOKUP => (&[F32, I32], ANY),
        B::CONV_2D
        | B::DEPTHWISE_CONV_2D
        | B::FULLY_CONNECTED
        | B::AVERAGE_POOL_2D
        | B::MAX_POOL_2D => (REAL, ANY),
        B::TRANSPOSE_CONV | B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR | B::DEQUANTIZE => {
            (REAL, 3)
        }
        B::BATCH_MATMUL => (REAL, 1),
        _ => return None,
    })
}

/// Whether it has a kernel for the node, but not for the type of this computed tensor.
pub fn lacks_type(site: &Site, fact: &Fact) -> bool {
    let is_number = fact.tensor().is_none() && fact.dtype.size().is_some();
    is_number
        && site.rank() <= MAX_RANK
        && row(site.code).is_some_and(|(types, _)| !types.contains(&fact.dtype))
}

/// A dense layer or a convolution.
pub fn is_layer(op: &Op) -> bool {
    op.weights().is_some() && *op != EmbeddingLookup && op.slot(Role::State).is_none()
}

/// These are the nodes for whose sake a model goes to the GPU.
pub fn sums_products(op: &Op) -> bool {
    is_layer(op) || op.is::<BatchMatMul>()
}

pub fn placement(site: &Site) -> Placement {
    if site.code == B::STABLEHLO_COMPOSITE {
        return Faulty("by crashing as it loads it");
    }
    let (Some((types, last_version)), Some(y)) = (row(site.code), site.y) else {
        return Cpu("it has no kernel");
    };
    let mut computed = site.tensors().filter(|fact| fact.tensor().is_none());
    if site.rank() > MAX_RANK {
        Cpu("a tensor has more than 4 dimensions")
    } else if site.version > last_version || !computed.all(|fact| types.contains(&fact.dtype)) {
        Cpu("its kernel lacks this type or version")
    } else if let Some(reason) = declined(site, y) {
        Cpu(reason)
    } else if site.tensors().any(|fact| fact.tensor().is_none() && element_count(fact.dims()).is(0))
    {
        Faulty("on an empty tensor")
    } else {
        fault(site, y).map_or(Gpu, Faulty)
    }
}

/// The operands and options for which it does not claim a node.
fn declined(site: &Site, y: &Fact) -> Option<&'static str> {
    let (op, x) = (site.op, site.x);
    let rank = |slot: usize| x[slot].dims().len();
    let all_constant = (0..x.len()).all(|slot| !site.is_computed(slot));
    let declines = match site.code {
        B::DEQUANTIZE => x[0].dtype != F16,
        _ if all_constant => return Some("its operands are all constants"),
        _ if op.is::<Pairwise>() => {
            let is_symmetric = matches!(site.code, B::ADD | B::MUL);
            let is_scalar =
                |slot| rank(slot) == 0 && (site.is_computed(slot) || x[slot].dtype == Bool);
            let has_odd_constant = x
                .iter()
                .any(|x| x.tensor().is_some_and(|x| x.len() == 1) && !matches!(x.dtype, F32 | I32));
            std::ptr::eq(&x[0], &x[1]) && !is_symmetric
                || rank(0) != rank(1) && (is_scalar(0) || is_scalar(1))
                || has_odd_constant
        }
        B::SELECT_V2 => {
            x.iter().skip(1).any(|branch| branch.dims() != y.dims() && !is_single(branch))
        }
        B::PRELU => {
            rank(0) < 2
                || rank(1) != 1 && rank(1) != 3
                || !x[0].dims().ends_with(x[1].dims())
                || site.is_computed(1)
        }
        B::STRIDED_SLICE => {
            let is_forwards =
                x[StridedSlice::STRIDES].ints().is_some_and(|all| all.iter().all(|&step| step > 0));
            !is_forwards || op.get().is_some_and(|op: &StridedSlice| op.shrink_mask != 0)
        }
        B::GATHER => rank(Gather::INDICES) != 1 || x[Gather::INDICES].dtype != I32,
        B::PAD | B::PADV2 => {
            rank(0) < 3
                || site.is_computed(Pad::FILL)
                || x.get(Pad::FILL).is_some_and(|fill| fill.dtype == Bool)
        }
        B::MIRROR_PAD => rank(0) < 3 || *op == MirrorPad { symmetric: true },
        B::BATCH_MATMUL => {
            let [left, right] = x.first().map(|x| &x.dims()[..x.dims().len() - 2]);
            site.is_constant(BatchMatMul::LEFT) || left != right
        }
        B::CONV_2D | B::FULLY_CONNECTED => {
            site.is_constant(0) || site.is_computed(1) && site.is_computed(2)
        }
        B::DEPTHWISE_CONV_2D => site.is_constant(0),
        B::TRANSPOSE_CONV => site.is_constant(TransposeConv2d::INPUT),
        B::DYNAMIC_UPDATE_SLICE => site.is_constant(DynamicUpdateSlice::CORNER),
        B::ARG_MAX | B::TOPK_V2 => x[0].dtype == I32,
        B::ONE_HOT => {
            let leading = x[0].dims().split_last().map_or(&[][..], |(_, leading)| leading);
            y.dtype != F32
                || !leading.iter().all(|dim| dim.is(1))
                || site.is_computed(OneHot::ON)
                || site.is_computed(OneHot::OFF)
                || op.get().is_some_and(|op: &OneHot| {
                    op.axis as i64 != x[0].dims().last().and_then(|dim| dim.fixed()).unwrap_or(-1)
                })
        }
        B::RESIZE_BILINEAR => {
            op.get().is_some_and(|ResizeBilinear(how)| how.align_corners && how.half_pixel_centers)
        }
        _ => false,
    };
    (declines || site.computed_sizes().next().is_some()).then_some(LACKS_FORM)
}

pub fn is_plain_border(x: Operands<Fact>) -> bool {
    x[Pad::INPUT].dtype == F32
        && x.get(Pad::FILL).is_none_or(|fill| fill.uniform().is_none_or(f64::is_finite))
}

/// The place of a computed operand that an earlier one is the same as.
pub fn repeated_operand(site: &Site) -> Option<usize> {
    let mut seen = HashSet::new();
    (0..site.x.len())
        .find(|&slot| site.is_computed(slot) && !seen.insert(std::ptr::from_ref(&site.x[slot])))
}

fn is_single(fact: &Fact) -> bool {
    fact.dims().len() <= 1 && element_count(fact.dims()).is(1)
}

fn fault(site: &Site, y: &Fact) -> Option<&'static str> {
    let (op, x) = (site.op, site.x);
    let shape = x[0].dims();
    let is_ragged_last = |axis: &Fact| {
        axis.ints() == Some(vec![shape.len() as i64 - 1])
            && shape[shape.len() - 1].fixed().is_none_or(|size| size % LANES != 0)
    };
    if op.slot(Role::Bias).is_some_and(|slot| site.is_computed(slot)) {
        return Some("with a computed bias");
    }
    let is_odd_constant = |slot: usize| {
        op.role(slot) == Role::Data
            && site.is_constant(slot)
            && !CONSTANT_TYPES.contains(&x[slot].dtype)
    };
    if (0..x.len()).any(is_odd_constant) {
        return Some("on a constant of this type");
    }
    if !op.is::<Pairwise>() && !op.is::<Concat>() && repeated_operand(site).is_some() {
        return Some("on the same tensor twice");
    }
    let (is_faulty, case) = match site.code {
        _ if op.is::<Pairwise>() => return pairwise_fault(site, y),
        B::SELECT_V2 => {
            let is_odd = |x: &Fact| {
                (1..y.dims().len()).contains(&x.dims().len())
                    || x.tensor().is_some() && x.dims().len() == 3
            };
            (x.iter().any(is_odd) || x.iter().any(is_rounded), "where its operands differ in rank")
        }
        B::CAST => {
            let is_narrowed = y.dtype.is_integer()
                && !y.dtype.holds(x[0].dtype)
                && (x[0].dtype, y.dtype) != (F32, I32);
            (is_narrowed || site.tensors().any(|fact| fact.dtype == BF16), "to a narrower type")
        }
        B::BITCAST => (
            x[0].dtype.size() != y.dtype.size()
                || site.tensors().any(|fact| fact.dtype.size() != Some(4)),
            "at other widths than 32 bits",
        ),
        B::LEAKY_RELU => (
            op.get().is_some_and(|op: &LeakyRelu| !(0.0..=1.0).contains(&op.alpha)),
            "with a slope outside 0 to 1",
        ),
        B::PRELU => (x[1].dims().len() == 3 && !shape[0].is(1), "on a batch"),
        B::SOFTMAX | B::FULLY_CONNECTED => (shape.len() == 1, "on a vector"),
        B::CUMSUM => (
            shape.len() < MAX_RANK || *op != Cumsum { exclusive: false, reverse: false },
            "below rank 4, or with options",
        ),
        B::ARG_MAX => {
            let size =
                single_axis(&x[0], &x[1]).ok().flatten().and_then(|axis| shape[axis].fixed());
            (
                is_ragged_last(&x[1]) || size.is_none_or(|size| size > MAX_IN_ORDER),
                "on a long axis, or a last one that 4 does not divide",
            )
        }
        B::REVERSE_V2 => (is_ragged_last(&x[1]), "on a last axis that 4 does not divide"),
        B::TOPK_V2 => (true, "at most sizes"),
        B::GATHER => {
            (op.get().is_some_and(|op: &Gather| op.batch_dims > 0), "with batch dimensions")
        }
        B::EMBEDDING_LOOKUP if x.iter().any(is_in_blocks) => (true, "on a table in 4 bits"),
        B::EMBEDDING_LOOKUP => (y.dims().len() > 2, "on a table that is no matrix"),
        B::PAD | B::PADV2 if !is_plain_border(x) => {
            (true, "in integers, or with an infinite border")
        }
        B::MIRROR_PAD if y.dtype != F32 => (true, "in integers"),
        B::PAD | B::PADV2 | B::MIRROR_PAD => {
            let pads_batch = x[1].ints().is_none_or(|border| border[..2] != [0, 0]);
            (
                pads_batch || shape.len() == 3 && !shape[0].is(1),
                "on the first axis, or on a batch at rank 3",
            )
        }
        B::DYNAMIC_UPDATE_SLICE => (
            shape.len() < MAX_RANK || site.is_constant(0) || site.is_constant(1),
            "below rank 4, or on a constant",
        ),
        B::CONV_2D | B::DEPTHWISE_CONV_2D if spreads_channels(site, y) => {
            (true, "with a 1×1 filter and a depth multiplier")
        }
        B::CONV_2D => {
            (site.is_computed(1) && shape[3] != x[1].dims()[3], "with a computed filter and groups")
        }
        B::DEPTHWISE_CONV_2D => (
            site.is_computed(1) && shape[3] != y.dims()[3],
            "with a computed filter and a multiplier",
        ),
        B::TRANSPOSE_CONV => {
            let (TransposeConv2d(window, _), filter) =
                (op.get()?, x[TransposeConv2d::FILTER].dims());
            let is_centred = |axis: usize| {
                matches!(
                    (filter[axis + 1], window.strides[axis]),
                    (_, 1) | (Dim::Fixed(1 | 2), _) | (Dim::Fixed(4), 2)
                )
            };
            (
                window.padding == Padding::Same && !(0..2).all(is_centred),
                "with SAME padding and a stride",
            )
        }
        _ => return None,
    };
    is_faulty.then_some(case)
}

/// Whether a convolution only scales each of several channels into several others.
pub fn spreads_channels(site: &Site, y: &Fact) -> bool {
    let [image, filter] = site.x.first().map(Fact::dims);
    let is_depthwise = site.code == B::DEPTHWISE_CONV_2D || filter[3].is(1);
    is_depthwise && filter[1].is(1) && filter[2].is(1) && !image[3].is(1) && image[3] != y.dims()[3]
}

fn pairwise_fault(site: &Site, y: &Fact) -> Option<&'static str> {
    let [left, right] = site.x.first();
    if misreads_constant(site, y) {
        return Some("with a constant of this shape or value");
    }
    match site.code {
        B::RIGHT_SHIFT => Some("at its limits"),
        B::ATAN2 => Some("at the origin"),
        B::POW => {
            let is_positive = left.floats().is_some_and(|all| all.iter().all(|&base| base > 0.0));
            let is_safe = right.uniform().is_some_and(|power| power.fract() != 0.0);
            (!is_positive && !is_safe).then_some("for a base that is not positive")
        }
        _ => None,
    }
}

/// A constant must be a scalar, a row or of rank 4. Only a row may stretch the other operand.
pub fn misreads_constant(site: &Site, y: &Fact) -> bool {
    let Some(slot) = (0..2).find(|&slot| site.is_constant(slot)) else { return false };
    let (constant, other) = (&site.x[slot], &site.x[1 - slot]);
    let (count, dims) = (element_count(constant.dims()), constant.dims());
    let is_row = dims.last() == Some(&count) && other.dims().len() > 1 && constant.dtype == F32;
    let is_image = dims.len() == MAX_RANK
        || dims.len() == 3 && y.dims().len() == 3 && y.dims()[0].is(1) && constant.dtype == F32;
    let commutes = site.op.get().is_some_and(|Pairwise(kind, _)| kind.commutes());
    let is_swapped = slot == 0 && constant.dtype != F32 && !commutes;
    other.dims() != y.dims() && !(is_row && other.dims().len() == y.dims().len())
        || is_rounded(constant)
        || !count.is(1) && (is_swapped || !is_row && !is_image)
}

pub fn is_rounded(fact: &Fact) -> bool {
    fact.dtype == I32
        && element_count(fact.dims()).is(1)
        && fact.uniform().is_some_and(|x| x.abs() > MAX_EXACT)
}
