use super::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Fact, Pending, QuantParams, Rewrite};
use crate::passes::readers::Readers;
use crate::passes::rewrite;

#[test]
fn rewrites_that_undo_one_another_end_in_an_error() {
    const AGAIN: &[Rewrite] = &[|b, node| b.push_many(node.op.clone(), node.inputs).map(Some)];
    let mut graph = graph([&[3]], |b, [x]| b.unary(Unary::Neg, x));
    rewrite(&mut graph, AGAIN, &|_| true);
    assert!(Refused::reasons([&graph].into_iter())[0].message().contains("64 steps"));
}

#[test]
fn a_rewrite_knows_who_else_reads_a_value() {
    fn cancel(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
        let inner = need!(b.exclusive(node.inputs[0]));
        require!(*node.op == Unary::Neg && inner.op == Unary::Neg);
        one(Ok(inner.inputs[0]))
    }
    for (keeps_inner, left) in [(false, 1), (true, 3)] {
        let before = typed_graph([fact(DType::F32, &[3])], |b, [x]| {
            let inner = b.unary(Unary::Neg, x)?;
            let outer = b.unary(Unary::Neg, inner)?;
            Ok(vec![b.unary(Unary::Sin, outer)?, if keeps_inner { inner } else { x }])
        });
        let mut after = before.clone();
        rewrite(&mut after, &[cancel], &|_| true);
        assert_same(&before, &after);
        assert_eq!(after.nodes.len(), left);
    }
}

#[test]
fn quantized_values_are_left_as_they_are() {
    let quant = Some(QuantParams::new(DType::I8, 0.1, 0));
    let quantized = Fact { quant, ..fact(DType::F32, &[3]) };
    stays(typed_graph([quantized.clone()], |b, [x]| {
        b.push_many_as(Binary::Mul.plain(), &[x, x], vec![quantized])
    }));
}
