//! The features of a `tf.Example` that the results of a parser stand for.

use super::flat::Flat;
use crate::ir::Tensor;
use crate::ir::source::Edge;

/// The operand of `ParseExampleV2` that lists the dense keys. `ParseExample` has one for each key.
const DENSE_KEYS: usize = 3;
const FIRST_KEY: usize = 2;

/// The key, if `edge` is a dense feature. Three results for each sparse one come before those.
pub fn feature(flat: &Flat, edge: Edge) -> Option<String> {
    let Edge::Result { node, output } = edge else { return None };
    let (source, inputs) = (flat.nodes[node].source, &flat.nodes[node].inputs);
    let count = |name| usize::try_from(source.attrs.get::<i64>(name).ok()?).ok();
    let (slot, index) = match &*source.op {
        "ParseExampleV2" => (DENSE_KEYS, output.checked_sub(count("num_sparse")?.checked_mul(3)?)?),
        "ParseExample" => {
            let sparse = count("Nsparse")?;
            (output.checked_sub(sparse.checked_mul(3)?)? + sparse + FIRST_KEY, 0)
        }
        _ => return None,
    };
    let Edge::Result { node: keys, .. } = *inputs.get(slot)? else { return None };
    let keys: &Tensor = flat.nodes[keys].source.attrs.get("value").ok()?;
    Some(String::from_utf8_lossy(keys.strings().ok()?.get(index)?).into())
}
