use super::*;
use crate::options::RnnForm;

#[test]
fn dense_image_warp() {
    let case = Case::new("addons:DenseImageWarp", "f32[2,4,5,3] f32[2,4,5,2]", "f32[2,4,5,3]");
    case.gives("f32[2,4,5,3]");
    case.args("f32[?,?,?,3] f32[?,?,?,?]").results("f32").gives("f32[?,?,?,3]");

    case.args("f32[2,4,5,3]").declines("needs 2 arguments (image, flow), not 1");
    case.results("f32 f32").declines("needs 1 result (warped), not 2");
    case.arg(0, "i32[2,4,5,3]").declines("argument `image` must be float32, not int32[2,4,5,3]");
    case.arg(0, "f32[4,5,3]").declines("argument `image` must have rank 4, not float32[4,5,3]");
    case.arg(0, "f32[2,1,5,3]").declines("argument `image` must be at least 2 high and 2 wide");
    case.arg(0, "f32[2,4,1,3]").declines("argument `image` must be at least 2 high and 2 wide");
    case.arg(1, "f64[2,4,5,2]").declines("argument `flow` must be float32");
    case.arg(1, "f32").declines("argument `flow` must have a known rank");
    case.arg(1, "f32[1,4,5,2]").declines("argument `flow` must have shape [2,4,5,2]");
    case.arg(1, "f32[2,4,5,3]").declines("argument `flow` must have shape [2,4,5,2]");
    case.results("i32").declines("result `warped` must be float32");
    case.results("f32[2,4,5]").declines("result `warped` must have shape [2,4,5,3]");
}

#[test]
fn max_unpooling() {
    let case = Case::new("addons:MaxUnpooling2D", "f32[?,2,3,5] i32[?,2,3,5]", "f32")
        .attr("pool_size", ints(&[2, 3]))
        .attr("strides", ints(&[2, 4]))
        .attr("padding", string("SAME"));
    case.gives("f32[?,4,12,5]");
    case.attr("padding", string("VALID")).arg(1, "i64[?,2,3,5]").gives("f32[?,4,11,5]");
    case.attr("pool_size", ints(&[3, 2])).declines("overlap at strides of [2, 4]");

    case.args("f32[1,2,3,5]").declines("needs 2 arguments (values, indices), not 1");
    case.results("").declines("needs 1 result (unpooled), not 0");
    case.arg(0, "i32[1,2,3,5]").declines("argument `values` must be float32");
    case.arg(0, "f32[2,3,5]").declines("argument `values` must have rank 4");
    case.arg(1, "f32[1,2,3,5]").declines("argument `indices` must be int32 or int64");
    case.arg(1, "i32[1,2,3,4]").declines("argument `indices` must have shape [?,2,3,5]");
    case.needs(&["pool_size", "strides", "padding"]);
    case.attr("pool_size", ints(&[2])).declines("attribute `pool_size` must have 2 items, not 1");
    case.attr("strides", ints(&[2, 0])).declines("`strides` must be a positive int32, not 0");
    case.attr("strides", ints(&[1 << 31, 1])).declines("`strides` must be a positive int32");
    case.attr("padding", string("FULL")).declines("`padding` must be SAME or VALID, not FULL");
    case.results("i32").declines("result `unpooled` must be float32");
    case.results("f32[1,4,6,5]").declines("result `unpooled` must have shape [?,4,12,5]");
}

#[test]
fn embedding() {
    let case = Case::new("embedding_matmul", "f32[7,3] i32[5]", "f32");
    case.gives("f32[5,3]");
    case.args("f32[?,3,2] i64[?,4]").gives("f32[?,4,3,2]");
    case.arg(1, "i32[]").gives("f32[3]");

    case.args("f32[7,3]").declines("needs 2 arguments (table, ids), not 1");
    case.results("").declines("needs 1 result (rows), not 0");
    case.arg(0, "f64[7,3]").declines("argument `table` must be float32");
    case.arg(0, "f32[7]").declines("argument `table` must have rank 2 or more");
    case.arg(0, "f32[0,3]").declines("argument `table` must have at least one row");
    case.arg(1, "f32[5]").declines("argument `ids` must be int32 or int64");
    case.arg(1, "i32").declines("argument `ids` must have a known rank");
    case.results("i32").declines("result `rows` must be float32");
    case.results("f32[5,7]").declines("result `rows` must have shape [5,3]");
}

#[test]
fn simple_cell() {
    let args = "f32[1,5] f32[8,16] f32[16] f32[4,3]";
    let case = Case::new("LSTMCellSimple", args, "f32[1,3]");
    case.gives("f32[1,3]");
    let coupled = case.with(|case| case.name = "LSTMCellSimple,CoupleInputForgetGates");
    coupled.arg(1, "f32[8,12]").arg(2, "f32[12]").gives("f32[1,3]");
    let normalized = Case::new("LayerNormalizedLstmCellSimple", &format!("{args} f32[16]"), "f32");
    normalized.gives("f32[1,3]");

    case.args("f32[1,5]").declines("needs 4 arguments (input, weights, bias, projection), not 1");
    normalized.args(args).declines("needs 5 arguments");
    case.results("f32 f32").declines("needs 1 result (output), not 2");
    case.arg(0, "f64[1,5]").declines("argument `input` must be float32");
    case.arg(0, "f32").declines("argument `input` must have rank 2, not float32 of unknown rank");
    case.arg(0, "f32[?,5]").declines("argument `input` must have a fixed shape");
    case.arg(0, "f32[0,5]").declines("argument `input` must not be empty");
    case.arg(1, "f32[?,16]").declines("argument `weights` must have a fixed shape");
    case.arg(1, "f32[9,16]").declines("argument `weights` must have shape [8,16]");
    coupled.declines("argument `weights` must have shape [8,12]");
    case.arg(2, "f32[4]").declines("argument `bias` must have shape [16]");
    case.arg(3, "f32[4]").declines("argument `projection` must have rank 2");
    case.arg(3, "f32[0,3]").declines("argument `projection` must not be empty");
    normalized.arg(4, "f32[4]").declines("argument `scale` must have shape [16]");
    case.results("f32[1,4]").declines("result `output` must have shape [1,3]");
    let as_loop = case.with(|case| case.options.rnn = Some(RnnForm::Loop));
    // The body is a stub, so there is nothing to fall back on.
    assert_eq!(as_loop.declines("needs variable tensors"), Decline::Fatal);
    assert_eq!(case.arg(2, "f32[4]").declines("argument `bias`"), Decline::Fatal);
}
