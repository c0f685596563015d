//! The order of a signature's inputs and outputs, by which most apps find them.

use crate::ir::{Program, Value};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure};

pub fn reorder(program: &mut Program, options: &Options) -> Result<()> {
    let entries = program.entries.iter_mut();
    let inputs = entries.map(|entry| (&mut entry.inputs, &mut entry.graph.inputs));
    move_to_front("input", &options.input_order, inputs.collect())?;
    let entries = program.entries.iter_mut();
    let outputs = entries.map(|entry| (&mut entry.outputs, &mut entry.graph.outputs));
    move_to_front("output", &options.output_order, outputs.collect())
}

/// `lists` holds the names and the values of each signature.
fn move_to_front(
    kind: &str,
    order: &[String],
    lists: Vec<(&mut Vec<String>, &mut Vec<Value>)>,
) -> Result<()> {
    for name in order {
        let exists = lists.iter().any(|(names, _)| names.contains(name));
        ensure!(exists, InvalidOption, "no signature has an {kind} `{name}` to put in order");
    }
    for (names, values) in lists {
        let mut pairs: Vec<_> = names.drain(..).zip(values.drain(..)).collect();
        let place = |name: &String| order.iter().position(|n| n == name).unwrap_or(order.len());
        pairs.sort_by_cached_key(|(name, _)| place(name));
        (*names, *values) = pairs.into_iter().unzip();
    }
    Ok(())
}

/// A key that sorts by letters, but puts `output_2` before `output_10`.
pub fn counting_up(name: &str) -> Vec<(u8, usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let key = |run: &[u8]| match run[0] {
        b'0'..=b'9' => {
            let digits = Vec::from_iter(run.iter().copied().skip_while(|&digit| digit == b'0'));
            (b'0', digits.len(), digits)
        }
        other => (other, 0, Vec::new()),
    };
    runs.map(key).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_count_up_and_other_names_keep_their_order() {
        let huge = format!("y{}", "9".repeat(40));
        let sorted =
            ["A", "a", "a-1", "a2b", "a2b3", "a2b10", "a10", "a_0", "aa", "y007", "y8", &huge, "é"];
        let mut names = sorted;
        names.reverse();
        names.sort_by_key(|name| super::counting_up(name));
        assert_eq!(names, sorted);
    }
}
