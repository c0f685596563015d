//! What LiteRT refuses in a file that legalization has not seen.

use std::collections::HashSet;

use super::builtins;
use super::file::{File, Findings};
use super::kernels::{Kernel, Types};
use super::site::Site;
use crate::ir::DType::{F32, I32};
use crate::ir::operators::{Custom, Foreign, Form, is_in_blocks};
use crate::ir::{Bits, DType, Fact};
use crate::support::schema::BuiltinOperator as B;

/// For its `Interpreter`.
pub fn examine(file: &File) -> Findings {
    let mut found = Findings::default();
    // It resolves each builtin that the file lists, even one that no operator uses.
    for code in file.container.codes.iter().filter(|code| code.builtin != B::CUSTOM) {
        let (name, versions) = (code.name, builtins::versions(code.builtin));
        if versions.is_empty() {
            found.fail(format!("LiteRT 2.4 has no kernel for {name}"));
        } else if !versions.contains(&code.version) {
            found.fail(format!("LiteRT 2.4 has no version {} of {name}", code.version));
        }
    }
    for code in file.used_codes().filter(|code| code.builtin == B::CUSTOM) {
        match code.name {
            name if Custom::STOCK.contains(&name) => {}
            name if Custom::is_flex(name) => found.doubt("the app must link the Flex delegate"),
            name => found.doubt(format!("the app must register a kernel for `{name}`")),
        }
    }
    if file.container.has_stray_scales {
        found.fail("a tensor's scales do not fit the axis that they are for");
    }
    if file.container.has_special_storage {
        found.doubt("some weights are sparse, compressed or in another file");
    }
    for site in file.sites().filter(|site| site.code != B::CUSTOM) {
        examine_node(&site, &mut found);
    }
    for (foreign, site) in file.foreign() {
        examine_foreign(foreign, &site, &mut found);
    }
    for site in file.sites().chain(file.foreign().map(|(_, site)| site)) {
        if let Some(need) = unmet_need(&site) {
            found.fail(format!("{} needs {need}", builtins::name(site.code)));
        }
    }
    found
}

/// For `CompiledModel`, on any accelerator.
pub fn examine_compiled(file: &File) -> Findings {
    let mut found = examine(file);
    if file.container.has_variable_tensors {
        found.fail("it has variable tensors, as a fused LSTM does");
    }
    for graph in file.program.entries.iter().map(|entry| &entry.graph) {
        let mut taken = HashSet::<_>::from_iter(&graph.inputs);
        if !graph.outputs.iter().all(|output| taken.insert(output)) {
            found.doubt("an output shares its tensor, and it finds only one of the two by name");
        }
    }
    for (_, site) in file.foreign().filter(|(_, site)| !keeps_static_shapes(site)) {
        let name = builtins::name(site.code);
        found.doubt(format!("it makes each buffer before it runs, and {name} may leave no size"));
    }
    found
}

fn examine_node(site: &Site, found: &mut Findings) {
    let slots = (0..site.x.len()).filter(|&slot| site.op.role(slot).holds_elements());
    let data = slots.filter_map(|slot| site.x.get(slot));
    let takes_blocks = matches!(site.code, B::FULLY_CONNECTED | B::EMBEDDING_LOOKUP);
    if !takes_blocks && site.x.iter().any(is_in_blocks) {
        found.doubt(format!("{} is not known to take weights in blocks", site.name()));
    }
    let [narrow, wide] = Bits::BOTH.map(|bits| site.op.integers().version(bits).is_some());
    if narrow && !wide && site.op.quant(site.x).is_some_and(|quant| quant.dtype == DType::I16) {
        found.doubt(format!("{} is not known to take quantized int16", site.name()));
    }
    examine_table(site, Kernel::row(site.code, site.x), data, found);
}

fn examine_table<'a>(
    site: &Site<'a>,
    kernel: Kernel,
    data: impl Iterator<Item = &'a Fact> + Clone,
    found: &mut Findings,
) {
    let Some(dtype) = data.clone().next().map(Fact::computed_type) else { return };
    let rank = data.chain(site.y).map(|fact| fact.dims().len()).max().unwrap_or(0);
    let has_type = match kernel.types {
        Types::Computed(types) | Types::Moved(types) => types.contains(&dtype),
        Types::Any => true,
    };
    if !has_type || rank > kernel.max_rank {
        let name = builtins::name(site.code);
        found.doubt(format!("{name} is not known to take {dtype} at rank {rank}"));
    }
}

fn examine_foreign(foreign: &Foreign, site: &Site, found: &mut Findings) {
    let code = match (&foreign.form, site.code) {
        (Form::Opaque(reason), B::CUSTOM) => return found.doubt(reason.message()),
        (Form::Opaque(reason), code) => {
            return found.doubt(format!("{}: {}", builtins::name(code), reason.message()));
        }
        // Kernels that the converter never writes take no less than these do.
        (_, B::EXPAND_DIMS | B::SQUEEZE | B::RANK) => B::RESHAPE,
        (_, B::SELECT) => B::SELECT_V2,
        (_, B::ZEROS_LIKE) => B::NEG,
        (_, B::ADD_N | B::SEGMENT_SUM) => B::UNSORTED_SEGMENT_SUM,
        (_, B::RELU_0_TO_1) => B::RELU,
        (_, code) => code,
    };
    // Some rows look at the first two operands.
    let is_whole =
        site.x.get(0).is_some() && (site.x.get(1).is_some() || !matches!(code, B::ADD | B::MUL));
    if is_whole {
        let data = site.x.get(usize::from(site.code == B::SELECT)).into_iter();
        examine_table(site, Kernel::row(code, site.x), data, found);
    } else {
        found.doubt(format!("{} lacks an operand", builtins::name(site.code)));
    }
}

/// What the kernel needs and the node does not give it, although it takes the type and the rank.
/// TensorFlow's converter writes each of these.
pub fn unmet_need(site: &Site) -> Option<&'static str> {
    let (x, rank) = (site.x, site.x.get(0)?.dims().len() as i64);
    let (is_met, need) = match site.code {
        B::RFFT2D => (
            x.get(1)?.ints()?.iter().all(|length| length.count_ones() == 1),
            "lengths that are powers of two",
        ),
        B::REVERSE_V2 if rank > 0 => {
            let mut axes = Vec::from_iter(x.get(1)?.ints()?.iter().map(|at| at.rem_euclid(rank)));
            axes.sort_unstable();
            (axes.windows(2).all(|pair| pair[0] + 1 == pair[1]), "axes that are adjacent")
        }
        B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND if rank > 0 => (
            x.get(1)?.dims().first()?.fixed()? == rank - 2,
            "a block size for each axis but the first and the last",
        ),
        B::QUANTIZE if x[0].stored_type() == F32 => (
            // The IR has no type of 4 bits.
            matches!(site.y?.stored_type(), DType::I8 | DType::U8 | DType::I16 | DType::Unknown),
            "a result of 4 or 8 bits, or of int16",
        ),
        B::PADV2 => (x.get(2)?.stored_type() == x[0].stored_type(), "a fill of the data's type"),
        _ => return None,
    };
    (!is_met).then_some(need)
}

/// Whether the shapes of its results follow from those of its operands, and it runs only when invoked.
fn keeps_static_shapes(site: &Site) -> bool {
    match site.code {
        B::ADD | B::SUB | B::MUL | B::DIV | B::ADD_N | B::SELECT | B::CAST | B::FAKE_QUANT => true,
        B::RELU_0_TO_1 | B::L2_POOL_2D | B::FULLY_CONNECTED | B::STABLEHLO_COMPOSITE => true,
        B::STRIDED_SLICE => (1..4).all(|slot| site.is_constant(slot) && site.x[slot].dtype == I32),
        _ => false,
    }
}
