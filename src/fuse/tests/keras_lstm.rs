use super::*;
use crate::options::RnnForm;

const RESULTS: &str = "f32[2,3] f32[2,7,3] f32[2,3] f32[2,3] f32[]";

/// A batch of 2, with 7 steps, 5 features and 3 units.
fn lstm() -> Case {
    let args = "f32[2,7,5] f32[2,3] f32[2,3] f32[5,12] f32[3,12] f32[12]";
    Case::new("lstm_1", args, RESULTS).attr("time_major", Attr::Bool(false))
}

/// The function as Keras annotates it, with its settings beside the annotation.
fn outcome(case: &Case) -> Checked<Plan> {
    let mut attrs = case.attrs.clone();
    attrs.set("api_implements", string(case.name));
    consider(&function(&case.args, &case.results, attrs), &case.args, &case.options)
        .unwrap()
        .outcome
}

#[track_caller]
fn gives(case: Case, wanted: &str) {
    case.builds(outcome(&case).unwrap(), wanted);
}

#[track_caller]
fn declines(case: Case, reason: &str) -> Decline {
    declined(outcome(&case), reason)
}

#[test]
fn layouts() {
    let undeclared = lstm().results("f32 f32 f32 f32 f32");
    gives(lstm(), RESULTS);
    gives(lstm().attr("go_backwards", Attr::Bool(true)), RESULTS);
    gives(
        undeclared.attr("time_major", Attr::Bool(true)).arg(0, "f32[7,2,5]"),
        "f32[2,3] f32[7,2,3] f32[2,3] f32[2,3] f32[]",
    );
    gives(
        undeclared.arg(0, "f32[?,?,5]").arg(1, "f32[?,3]").arg(2, "f32[?,3]"),
        "f32[?,3] f32[?,?,3] f32[?,3] f32[?,3] f32[]",
    );
    let last_step_only = "f32[2,3] f32[2,1,3] f32[2,3] f32[2,3] f32[]";
    gives(lstm().results(last_step_only), last_step_only);
}

#[test]
fn arguments() {
    declines(lstm().with(|case| case.args.push(fact("bool[2,7]"))), "the layer takes a mask");
    declines(lstm().args("f32[2,7,5]"), "needs 6 arguments (input, h0, c0, kernel, recurrent_");
    let roles = ["input", "h0", "c0", "kernel", "recurrent_kernel", "bias"];
    for (index, role) in roles.into_iter().enumerate() {
        let double = lstm().with(|case| case.args[index].dtype = DType::F64);
        declines(double, &format!("argument `{role}` must be float32"));
        declines(lstm().arg(index, "f32"), &format!("argument `{role}` must have"));
    }
    declines(lstm().arg(0, "f32[7,5]"), "argument `input` must have rank 3");
    declines(lstm().arg(0, "f32[2,7,4]"), "argument `input` must have 5 features");
    declines(lstm().arg(0, "f32[2,0,5]"), "argument `input` must have at least one step");
    declines(lstm().arg(1, "f32[1,3]"), "argument `h0` must have shape [2,3]");
    declines(lstm().arg(2, "f32[2,4]"), "argument `c0` must have shape [2,3]");
    declines(lstm().arg(3, "f32[?,12]"), "argument `kernel` must have a fixed shape");
    declines(lstm().arg(3, "f32[5,9]"), "argument `kernel` must have 4 blocks of columns");
    declines(lstm().arg(3, "f32[5,0]"), "argument `kernel` must have 4 blocks of columns");
    declines(lstm().arg(4, "f32[3,4]"), "argument `recurrent_kernel` must have shape [3,12]");
    declines(lstm().arg(5, "f32[2,12]"), "argument `bias` must have shape [12]");
}

#[test]
fn results() {
    declines(lstm().results("f32 f32"), "needs 5 results (last_output, sequence, h, c, device)");
    let roles = ["last_output", "sequence", "h", "c", "device"];
    for (index, role) in roles.into_iter().enumerate() {
        let with = |text| lstm().with(|case| case.results[index] = fact(text));
        declines(with("i32"), &format!("result `{role}` must be float32"));
        declines(with("f32[2,6,3]"), &format!("result `{role}` must have shape"));
    }
}

#[test]
fn attributes() {
    declines(lstm().without("time_major"), "attribute `time_major` is missing");
    for name in ["time_major", "go_backwards"] {
        declines(lstm().attr(name, string("yes")), &format!("attribute `{name}` must be a"));
    }
}

#[test]
fn an_independently_recurrent_layer_has_one_column_for_each_gate() {
    let indy = lstm().with(|case| case.name = "indy_lstm_1");
    gives(indy.arg(4, "f32[3,4]"), RESULTS);
    declines(indy, "argument `recurrent_kernel` must have shape [3,4]");
}

#[test]
fn forms() {
    let form = |form| lstm().with(|case| case.options.rnn = form);
    assert_eq!(declines(form(RnnForm::Loop), "--rnn loop"), Decline::ByOption);
    assert_eq!(declines(form(RnnForm::Unrolled), "--rnn unrolled"), Decline::ByOption);
    let bare = form(RnnForm::FusedKeepState);
    declines(bare.clone(), "can start only from zeros");
    declines(bare.arg(0, "f32[?,7,5]").arg(1, "f32[?,3]"), "pin the batch");
    let zeros = Fact::constant(Tensor::zeros(DType::F32, &[2, 3]).unwrap());
    gives(bare.with(|case| case.args[1..3].fill(zeros)), RESULTS);
}
