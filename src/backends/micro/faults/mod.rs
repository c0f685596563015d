//! What some build of TFLite Micro gets wrong, one file for each kind: who has the fault, and the
//! form that all builds get right. A form computes the same integers as the node that it replaces.

mod adjoint;
mod batches;
mod bool_cast;
mod convolution;
mod dense;
mod fault;
mod grouped;
mod half_pixel;
mod long_axes;
mod low_ranks;
mod lstm_state;
mod many_axes;
mod softmax_rows;
mod strided_1d;
pub mod transposed;
mod uneven_padding;

use super::editor::Form;
use crate::backends::common::obstacle::Obstacle;
use crate::backends::common::site::Site;
use fault::{Fault, Remedy};

pub use convolution::Convolution;
pub use fault::gives;
pub use long_axes::MAX_SIZE;
pub use uneven_padding::UNTILED_BYTES;

const FAULTS: &[Fault] = &[
    long_axes::LAYER,
    long_axes::TRANSPOSE,
    dense::PER_CHANNEL,
    dense::RANK,
    transposed::ROWS,
    transposed::ACTIVATION,
    grouped::FAULT,
    batches::POOL,
    batches::DEPTHWISE,
    strided_1d::FAULT,
    uneven_padding::CONVOLUTION,
    uneven_padding::DEPTHWISE,
    low_ranks::PAD,
    low_ranks::EXTREME,
    softmax_rows::FAULT,
    many_axes::FAULT,
    adjoint::FAULT,
    half_pixel::FAULT,
    bool_cast::FROM,
    bool_cast::TO,
    lstm_state::FAULT,
];

pub fn met_by<'a>(site: &'a Site) -> impl Iterator<Item = &'static Fault> + 'a {
    FAULTS.iter().filter(|fault| (fault.is_met)(site))
}

pub fn remedy(site: &Site) -> Option<Form> {
    match met_by(site).next()?.remedy {
        Remedy::Form(form) => Some(form),
        Remedy::Help(_) => None,
    }
}

pub fn obstacle(site: &Site) -> Option<Obstacle> {
    let fault = met_by(site).next()?;
    let help = match fault.remedy {
        Remedy::Form(_) => "write this otherwise in the model, or name it with --keep-float",
        Remedy::Help(help) => help,
    };
    Obstacle::new(format!("gets {} wrong {}", site.name(), fault.case), help)
}
