//! CMSIS-NN ignores the groups of a 16-bit CONV_2D, and before February 2024 those of an int8 one.
//! ESP-NN asserts. So each group gets an operator.

use super::fault::{Fault, Remedy, is_quantized};
use crate::backends::micro::editor::Editor;
use crate::ir::operators::Conv2d;
use crate::ir::rule::one;
use crate::ir::{Node, Value};
use crate::support::diagnostic::Result;

pub const FAULT: Fault = Fault {
    case: "with groups, on CMSIS-NN and ESP-NN",
    is_met: |site| {
        site.op.is::<Conv2d>()
            && is_quantized(site)
            && site.x[Conv2d::INPUT].dims()[3] != site.x[Conv2d::FILTER].dims()[3]
    },
    remedy: Remedy::Form(one_by_one),
    is_silent: true,
};

fn one_by_one(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let [x, filter, bias] = [Conv2d::INPUT, Conv2d::FILTER, Conv2d::BIAS].map(|at| node.inputs[at]);
    let groups = e.sizes(x)[3] / e.sizes(filter)[3];
    let (channels, mut results) = (e.sizes(filter)[0] / groups, Vec::new());
    for (group, x) in (0..).zip(e.split(x, 3, groups)?) {
        let own = group * channels..(group + 1) * channels;
        let inputs = [x, e.part(filter, 0, own.clone())?, e.part(bias, 0, own)?];
        results.push(e.repeat(node, &inputs)?);
    }
    one(e.joined(results, 3))
}
