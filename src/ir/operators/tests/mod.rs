//! What holds for operators whatever builds them: the verifier rejects wrong operands and results,
//! and versions follow types and ranks.

mod axes;
mod cases;

use crate::ir::DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U32};
use crate::ir::operators::*;
use crate::ir::testing::{fact, floats};
use crate::ir::{DType, Encoding, Fact, Graph, Node, Op, Tensor, Value, verify};

fn ints(elements: &[i64]) -> Fact {
    Fact::constant(Tensor::from_i32s(&[elements.len() as i64], elements))
}

fn real(sizes: &[i64]) -> Fact {
    fact(F32, sizes)
}

/// A graph of one node, which no builder has checked.
fn lone(op: impl Into<Op>, operands: &[Fact], result: Fact) -> Graph {
    let mut graph = Graph::default();
    let inputs = Vec::from_iter(operands.iter().map(|fact| graph.add_value(fact.clone())));
    graph.inputs = inputs.iter().copied().filter(|&x| graph.fact(x).tensor().is_none()).collect();
    graph.outputs = vec![graph.add_value(result)];
    graph.nodes.push(Node {
        op: op.into(),
        inputs,
        outputs: graph.outputs.clone(),
        origin: Default::default(),
    });
    graph
}

/// Sound nodes, with their operands and results.
fn sound_nodes() -> Vec<(Op, Vec<Fact>, Fact)> {
    let window = Window { padding: Padding::Valid, strides: [1; 2], dilations: [1; 2] };
    vec![
        (Binary::Add.plain().into(), vec![real(&[2, 3]), real(&[3])], real(&[2, 3])),
        (Binary::Less.plain().into(), vec![real(&[3]), real(&[3])], fact(Bool, &[3])),
        (Unary::Not.into(), vec![fact(Bool, &[3])], fact(Bool, &[3])),
        (Select.into(), vec![fact(Bool, &[3]), real(&[3]), real(&[3])], real(&[3])),
        (Concat { axis: 0 }.into(), vec![real(&[2, 3]), real(&[1, 3])], real(&[3, 3])),
        (Gather::ROWS.into(), vec![real(&[5, 3]), fact(I32, &[2])], real(&[2, 3])),
        (Transpose.into(), vec![real(&[2, 3]), ints(&[1, 0])], real(&[3, 2])),
        (Reshape.into(), vec![real(&[2, 3]), ints(&[6])], real(&[6])),
        (
            FullyConnected::PLAIN.into(),
            vec![real(&[2, 3]), real(&[4, 3]), real(&[4])],
            real(&[2, 4]),
        ),
        (
            BatchMatMul { adj_x: false, adj_y: true }.into(),
            vec![real(&[2, 3]), real(&[4, 3])],
            real(&[2, 4]),
        ),
        (
            Conv2d(window, Activation::None).into(),
            vec![real(&[1, 5, 5, 2]), real(&[4, 3, 3, 2])],
            real(&[1, 3, 3, 4]),
        ),
        (
            Reduce { kind: Reduction::Sum, keep_dims: false }.into(),
            vec![real(&[2, 3]), ints(&[1])],
            real(&[2]),
        ),
    ]
}

#[test]
fn the_verifier_rejects_a_wrong_type_shape_or_count() {
    for (op, operands, result) in sound_nodes() {
        let holds = |operands: &[Fact], result: &Fact| {
            verify(&lone(op.clone(), operands, result.clone())).is_ok()
        };
        assert!(holds(&operands, &result), "{op:?}");
        assert!(
            !holds(&operands, &Fact { dtype: I64, ..result.clone() }),
            "the result's type of {op:?}"
        );
        assert!(!holds(&operands, &fact(result.dtype, &[7])), "the result's shape of {op:?}");
        assert!(!holds(&[], &result), "no operands of {op:?}");
        for slot in 0..operands.len() {
            let mut spoiled = operands.clone();
            spoiled[slot] = Fact { dtype: F64, ..spoiled[slot].without_value() };
            assert!(!holds(&spoiled, &result), "the type of operand {slot} of {op:?}");
        }
    }
}

#[test]
fn the_verifier_rejects_a_use_before_the_definition() {
    let mut graph = lone(Unary::Neg, &[real(&[3])], real(&[3]));
    graph.nodes[0].inputs = graph.outputs.clone();
    assert!(verify(&graph).is_err());
    graph.nodes[0].inputs = vec![Value::ABSENT];
    assert!(verify(&graph).is_err());
}

/// The figures are those of LiteRT's `op_version.cc`.
#[test]
fn versions_follow_types_and_ranks() {
    let pair = |dtype: DType| vec![fact(dtype, &[3]); 2];
    let sliced = |dtype, rank: usize| {
        [vec![fact(dtype, &vec![2; rank])], vec![ints(&vec![1; rank]); 3]].concat()
    };
    let slice = StridedSlice { begin_mask: 0, end_mask: 0, shrink_mask: 0 };
    let moved = |dtype, rank: i64| {
        vec![fact(dtype, &vec![2; rank as usize]), ints(&Vec::from_iter((0..rank).rev()))]
    };
    let weights = || Fact::constant(floats(&[1, 3], &[1.0; 3]));
    let cases: Vec<(Op, Vec<Fact>, i32)> = vec![
        (Binary::Add.plain().into(), pair(F32), 1),
        (Binary::Add.plain().into(), pair(I64), 4),
        (Binary::Mul.plain().into(), pair(I64), 5),
        (Binary::Sub.plain().into(), pair(I64), 4),
        (Binary::Equal.plain().into(), pair(DType::String), 3),
        (Binary::FloorDiv.plain().into(), pair(F32), 2),
        (Cast { to: F32 }.into(), vec![fact(U8, &[3])], 1),
        (Cast { to: U32 }.into(), vec![real(&[3])], 2),
        (Cast { to: F32 }.into(), vec![fact(I8, &[3])], 3),
        (Cast { to: F16 }.into(), vec![real(&[3])], 5),
        (Cast { to: BF16 }.into(), vec![real(&[3])], 7),
        (Concat { axis: 0 }.into(), pair(I8), 2),
        (Concat { axis: 0 }.into(), pair(I16), 3),
        (Pack { axis: 0 }.into(), pair(I8), 2),
        (Gather::ROWS.into(), vec![fact(Bool, &[3]), fact(I32, &[2])], 3),
        (Gather { axis: 1, batch_dims: 1 }.into(), vec![real(&[2, 3]), fact(I32, &[2])], 5),
        (slice.into(), sliced(I8, 2), 2),
        (slice.into(), sliced(Bool, 2), 3),
        (slice.into(), sliced(F32, 5), 4),
        (Transpose.into(), moved(F32, 4), 1),
        (Transpose.into(), moved(Bool, 2), 3),
        (Transpose.into(), moved(F32, 5), 4),
        (TopK.into(), vec![fact(I8, &[3]), ints(&[1])], 2),
        (AtVersion(TopK, (2, "1.14.0")).into(), vec![real(&[3]), ints(&[1])], 2),
        (AtVersion(TopK, (2, "1.14.0")).into(), vec![fact(I16, &[3]), ints(&[1])], 3),
        (FullyConnected::PLAIN.into(), vec![real(&[2, 2, 3]), weights(), real(&[1])], 5),
    ];
    for (op, operands, wanted) in cases {
        let graph = lone(op, &operands, real(&[]));
        let node = &graph.nodes[0];
        let Ok(Encoding::Builtin(builtin)) = node.op.encode(graph.facts(&node.inputs)) else {
            panic!("{graph}")
        };
        assert_eq!(builtin.version.0, wanted, "{graph}");
    }
}
