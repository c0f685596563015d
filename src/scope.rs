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
    fn a_tail_has_whole_words_and_characters() {
        assert_eq!(tail("outer/inner/op", 10), "inner/op");
        assert_eq!(tail("outer/inner/op", 8), "inner/op");
        assert_eq!(tail("outer/inner/op", 7), "op");
        assert_eq!(tail("ééé", 3), "é");
    }
}
