//! Keras 2's `lstm_*` and `indy_lstm_*` to UNIDIRECTIONAL_SEQUENCE_LSTM.

use super::signature::{Call, mismatch};
use super::{Checked, Plan};

pub fn check(_: &Call) -> Checked<Plan> {
    Err(mismatch!("LSTM layers are not fused"))
}
