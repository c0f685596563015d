use super::*;
use crate::options::RnnForm;

const RESULTS: &str = "f32[2,3] f32[2,7,3] f32[2,3] f32[2,3] f32[]";

/// A batch of 2, with 7 steps, 5 features and 3 units.
fn lstm() -> Case {
    let args = "f32[2,7,5] f32[2,3] f32[2,3] f32[5,12] f32[3,12] f32[12]";
    Case::new("lstm_1", args, RESULTS)
        .attr("time_major", Attr::Bool(false))
        .with(|case| case.is_api = true)
}

#[test]
fn layouts() {
    let undeclared = lstm().results("f32 f32 f32 f32 f32");
    lstm().gives(RESULTS);
    lstm().attr("go_backwards", Attr::Bool(true)).gives(RESULTS);
    undeclared
        .attr("time_major", Attr::Bool(true))
        .arg(0, "f32[7,2,5]")
        .gives("f32[2,3] f32[7,2,3] f32[2,3] f32[2,3] f32[]");
    undeclared
        .arg(0, "f32[?,?,5]")
        .arg(1, "f32[?,3]")
        .arg(2, "f32[?,3]")
        .gives("f32[?,3] f32[?,?,3] f32[?,3] f32[?,3] f32[]");
    let last_step_only = "f32[2,3] f32[2,1,3] f32[2,3] f32[2,3] f32[]";
    lstm().results(last_step_only).gives(last_step_only);
}

#[test]
fn arguments() {
    lstm().with(|case| case.args.push(fact("bool[2,7]"))).declines("the layer takes a mask");
    lstm().args("f32[2,7,5]").declines("needs 6 arguments (input, h0, c0, kernel, recurrent_");
    let roles = ["input", "h0", "c0", "kernel", "recurrent_kernel", "bias"];
    for (index, role) in roles.into_iter().enumerate() {
        let double = lstm().with(|case| case.args[index].dtype = DType::F64);
        double.declines(&format!("argument `{role}` must be float32"));
        lstm().arg(index, "f32").declines(&format!("argument `{role}` must have"));
    }
    lstm().arg(0, "f32[7,5]").declines("argument `input` must have rank 3");
    lstm().arg(0, "f32[2,7,4]").declines("argument `input` must have 5 features");
    lstm().arg(0, "f32[2,0,5]").declines("argument `input` must have at least one step");
    lstm().arg(1, "f32[1,3]").declines("argument `h0` must have shape [2,3]");
    lstm().arg(2, "f32[2,4]").declines("argument `c0` must have shape [2,3]");
    lstm().arg(3, "f32[?,12]").declines("argument `kernel` must have a fixed shape");
    lstm().arg(3, "f32[5,9]").declines("argument `kernel` must have 4 blocks of columns");
    lstm().arg(3, "f32[5,0]").declines("argument `kernel` must have 4 blocks of columns");
    lstm().arg(4, "f32[3,4]").declines("argument `recurrent_kernel` must have shape [3,12]");
    lstm().arg(5, "f32[2,12]").declines("argument `bias` must have shape [12]");
}

#[test]
fn results() {
    lstm().results("f32 f32").declines("needs 5 results (last_output, sequence, h, c, device)");
    let roles = ["last_output", "sequence", "h", "c", "device"];
    for (index, role) in roles.into_iter().enumerate() {
        let with = |text| lstm().with(|case| case.results[index] = fact(text));
        with("i32").declines(&format!("result `{role}` must be float32"));
        with("f32[2,6,3]").declines(&format!("result `{role}` must have shape"));
    }
}

#[test]
fn attributes() {
    lstm().without("time_major").declines("attribute `time_major` is missing");
    for name in ["time_major", "go_backwards"] {
        lstm().attr(name, string("yes")).declines(&format!("attribute `{name}` must be a"));
    }
}

#[test]
fn an_independently_recurrent_layer_has_one_column_for_each_gate() {
    let indy = lstm().with(|case| case.name = "indy_lstm_1");
    indy.arg(4, "f32[3,4]").gives(RESULTS);
    indy.declines("argument `recurrent_kernel` must have shape [3,4]");
}

#[test]
fn forms() {
    let form = |form| lstm().with(|case| case.options.rnn = Some(form));
    assert_eq!(form(RnnForm::Loop).declines("--rnn loop"), Decline::ByOption);
    assert_eq!(form(RnnForm::Unrolled).declines("--rnn unrolled"), Decline::ByOption);
    let bare = form(RnnForm::FusedKeepState);
    bare.declines("can start only from zeros");
    bare.arg(0, "f32[?,7,5]").arg(1, "f32[?,3]").declines("pin the batch");
    let zeros = Fact::constant(Tensor::zeros(DType::F32, &[2, 3]).unwrap());
    bare.with(|case| case.args[1..3].fill(zeros)).gives(RESULTS);
}
