//! What Micro makes of a file that was not converted for it.

use super::kernels::kernel;
use crate::backends::common::builtins;
use crate::backends::common::file::{File, Findings};
use crate::backends::common::litert_file::unmet_need;
use crate::backends::common::site::Site;
use crate::ir::DType::{F16, I8, U8};
use crate::ir::operators::{Custom, DetectionPostProcess};
use crate::support::schema::BuiltinOperator as B;

/// Micro has these kernels, but its table says nothing of them.
const UNTABLED: [B; 7] = [
    B::ADD_N,
    B::BROADCAST_ARGS,
    B::EXPAND_DIMS,
    B::L2_POOL_2D,
    B::SQUEEZE,
    B::SVDF,
    B::ZEROS_LIKE,
];

/// The operator that stands for all that Vela has compiled.
const VELA_OUTPUT: &str = "ethos-u";

pub fn examine(file: &File) -> Findings {
    let (mut found, container) = (Findings::default(), file.container);
    if container.has_offsets {
        found.fail("its weights are found by offset, as in a file past 2 GiB");
    }
    if container.has_strings {
        found.fail("it cannot size a tensor of strings");
    }
    if container.has_later_signatures {
        found.doubt("it would run only the first subgraph, and the signatures have others");
    }
    if container.has_special_storage || container.has_foreign_types && !container.has_only_int4 {
        found.doubt("it may not read some tensors as they are stored");
    }
    for code in file.used_codes().filter(|code| kernel(code.builtin).is_none()) {
        match (code.builtin, code.name) {
            (B::CUSTOM, DetectionPostProcess::NAME) => {}
            (B::CUSTOM, VELA_OUTPUT) => found.doubt("Vela compiled it, so it needs that NPU"),
            (B::CUSTOM, name) if Custom::is_flex(name) => found.fail("it has no Flex delegate"),
            (B::CUSTOM, name) => {
                found.doubt(format!("the app must register a kernel for `{name}`"))
            }
            (builtin, name) if UNTABLED.contains(&builtin) => {
                found.doubt(format!("what its {name} takes is not known"));
            }
            (_, name) => found.fail(format!("it has no kernel for {name}")),
        }
    }
    file.sites().for_each(|site| examine_node(&site, &mut found));
    for (_, site) in file.foreign() {
        let name = builtins::name(site.code);
        found.doubt(format!("{name} has options or operands that it may get wrong"));
    }
    found
}

fn examine_node(site: &Site, found: &mut Findings) {
    let Some(x) = site.x.get(0) else { return };
    let is_hybrid = site.x.iter().any(|operand| operand.computed_type() != operand.dtype);
    match site.code {
        B::DEQUANTIZE if x.dtype == F16 => found.fail("it has no DEQUANTIZE for float16"),
        B::CONV_2D | B::FULLY_CONNECTED if is_hybrid => {
            found.fail(format!("it has no {} for float32 with integer weights", site.name()));
        }
        B::RELU6
            if x.quant
                .zip(site.y.and_then(|y| y.quant))
                .is_some_and(|(x, y)| x.gap(y).is_some()) =>
        {
            found.fail("its RELU6 ignores the result's scale and zero point, which differ from the input's");
        }
        _ => {}
    }
    if site.has_int4() && !x.quant.is_some_and(|quant| super::int4::takes_int4(site, quant.bits()))
    {
        found.doubt(format!("{} is not known to take int4 weights of this shape", site.name()));
    }
    let stored = || site.tensors().map(|fact| (fact.quant.is_some(), fact.stored_type()));
    let takes_uint8 = match site.code {
        B::RESHAPE | B::DEQUANTIZE => true,
        // It reads a uint8 only to make an int8 of it, and the reverse.
        B::QUANTIZE => stored().any(|(_, dtype)| dtype == I8),
        _ => false,
    };
    if !takes_uint8 && stored().any(|kind| kind == (true, U8)) {
        found.doubt(format!("{} is not known to take quantized uint8", site.name()));
    }
    if let Some(need) = unmet_need(site) {
        found.doubt(format!("{} may need {need}", site.name()));
    }
}
