//! Name scopes, which say where in the source's layers a node lies.

use std::sync::Arc;

/// Longer names lose their outer scopes.
const MAX_SCOPE: usize = 256;

/// `sequential/lstm` for `sequential/lstm/PartitionedCall_1`. The last word names no layer.
pub fn without_call(name: &str) -> &str {
    let (scope, last) = name.rsplit_once('/').unwrap_or(("", name));
    let word = last.trim_end_matches(|c: char| c == '_' || c.is_ascii_digit());
    let is_call = matches!(word, "PartitionedCall" | "StatefulPartitionedCall" | "XlaCallModule");
    if is_call { scope } else { name }
}

/// The scope of the function that the node at `path` calls, with a final slash.
pub fn of_callee(path: &str) -> Option<Arc<str>> {
    let scope = tail(without_call(path), MAX_SCOPE);
    (!scope.is_empty()).then(|| format!("{scope}/").into())
}

/// The path of a node in a function with this `scope`. TensorFlow names the nodes of a loop or a
/// branch after its own node, which is not repeated.
pub fn joined(scope: &str, node: &str) -> String {
    let last = scope.rsplit('/').nth(1).unwrap_or_default();
    let is_nested = last.starts_with("while") || last.starts_with("cond");
    let is_repeated = |own: &&str| {
        scope.strip_suffix(own).is_some_and(|outer| outer.is_empty() || outer.ends_with('/'))
    };
    let mut starts = node.rmatch_indices('/').filter(|_| is_nested).map(|(at, _)| &node[..=at]);
    let repeated = starts.find(is_repeated).unwrap_or_default();
    [scope, &node[repeated.len()..]].concat()
}

/// At most `bytes` from the end of a name, in whole words if any fits.
pub fn tail(name: &str, bytes: usize) -> &str {
    let start = name.ceil_char_boundary(name.len().saturating_sub(bytes));
    match name[start..].split_once('/') {
        Some((_, words)) if start > 0 && !name[..start].ends_with('/') => words,
        _ => &name[start..],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_add_only_their_layers() {
        assert_eq!(of_callee("StatefulPartitionedCall_12"), None);
        assert_eq!(of_callee("net/lstm/PartitionedCall").as_deref(), Some("net/lstm/"));
        assert_eq!(of_callee("net/lstm/while").as_deref(), Some("net/lstm/while/"));
    }

    #[test]
    fn a_loop_is_named_once() {
        assert_eq!(joined("net/gru/while/", "net/gru/while/cell/add"), "net/gru/while/cell/add");
        assert_eq!(joined("net/lstm/while_1/", "while_1/add"), "net/lstm/while_1/add");
        assert_eq!(joined("net/while/", "inner/while/add"), "net/while/inner/while/add");
        assert_eq!(joined("block/", "block/add"), "block/block/add");
    }

    #[test]
    fn a_tail_has_whole_words_and_characters() {
        assert_eq!(tail("outer/inner/op", 10), "inner/op");
        assert_eq!(tail("outer/inner/op", 8), "inner/op");
        assert_eq!(tail("outer/inner/op", 7), "op");
        assert_eq!(tail("ééé", 3), "é");
    }
}
