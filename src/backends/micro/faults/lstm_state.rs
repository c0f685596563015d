//! The int8 LSTM of CMSIS-NN keeps its state in scratch memory. It starts from zeros whatever the
//! variable tensors hold, and never writes them.

use super::fault::{Fault, Remedy, is_quantized};
use crate::ir::Fact;
use crate::ir::operators::{BroadcastTo, Fill, KeptState, OnState, Select};

pub const FAULT: Fault = Fault {
    case: "as the state of an int8 LSTM, which CMSIS-NN neither reads nor writes",
    is_met: |site| {
        is_quantized(site)
            && (site.op.is::<KeptState>()
                || site.op.is::<OnState<Select>>()
                || site.op.is::<OnState<Fill>>() && !is_zero(&site.x[Fill::ELEMENT])
                || site.op.is::<OnState<BroadcastTo>>() && !is_zero(&site.x[BroadcastTo::INPUT]))
    },
    remedy: Remedy::Help("leave out --rnn, or pass --rnn loop"),
    is_silent: true,
};

fn is_zero(fact: &Fact) -> bool {
    let reals = fact.tensor().and_then(|tensor| tensor.f32s().ok());
    reals.is_some_and(|reals| reals.iter().all(|&x| x == 0.0))
}
