use super::*;

#[test]
fn padded_nms() {
    let first_five = "f32[9,4] f32[9] i32=5 f32=0.5 f32[]";
    let args = format!("{first_five} bool=0 bool[] i32=512");
    let case = Case::new("non_max_suppression_padded_v2", &args, "i32 i32");
    case.gives("i32[1,5] i32[]");
    case.arg(2, "i32[]").gives("i32[1,?] i32[]");
    case.args(first_five).results("i32[5] i32[]").gives("i32[5] i32[]");
    let batched = case.arg(0, "f32[2,3,9,4]").arg(1, "f32[2,3,9]");
    batched.gives("i32[6,5] i32[2,3]");
    let nine = case.args(&format!("{first_five} bool[] bool[] bool[] i32[]"));
    nine.gives("i32[1,5] i32[]");

    case.args("f32[9,4] f32[9] i32[] f32[]").declines("needs 5, 8 or 9 arguments, not 4");
    case.results("i32").declines("needs 2 results (indices, count), not 1");
    case.arg(0, "f64[9,4]").declines("argument `boxes` must be float32, not float64[9,4]");
    case.arg(0, "f32").declines("argument `boxes` must have a known rank");
    case.arg(0, "f32[4]").declines("argument `boxes` must have rank 2 or more, not float32[4]");
    case.arg(0, "f32[9,5]").declines("argument `boxes` must have shape [9,4], not float32[9,5]");
    case.arg(0, "f32[0,4]").arg(1, "f32[0]").declines("`boxes` must hold at least one box");
    case.arg(1, "i32[9]").declines("argument `scores` must be float32");
    case.arg(1, "f32[8]").declines("argument `scores` must have shape [9], not float32[8]");
    case.arg(2, "i64[]").declines("argument `max_output_size` must be int32");
    case.arg(2, "i32[1]").declines("argument `max_output_size` must have shape []");
    case.arg(2, "i32=-1").declines("argument `max_output_size` must be at least 0, not -1");
    case.arg(3, "f64[]").declines("argument `iou_threshold` must be float32");
    case.arg(3, "f32[1]").declines("argument `iou_threshold` must have shape []");
    case.arg(3, "f32=0").declines("argument `iou_threshold` must be above 0, not 0");
    case.arg(4, "i32[]").declines("argument `score_threshold` must be float32");
    case.arg(4, "f32[9]").declines("argument `score_threshold` must have shape []");
    case.arg(5, "i32[]").declines("argument `sorted_input` must be bool");
    case.arg(6, "bool[2]").declines("argument `canonicalized_coordinates` must have shape []");
    case.arg(7, "f32[]").declines("argument `tile_size` must be int32");
    nine.arg(5, "bool=0").declines("argument `pad_to_max_output_size` must be true");
    case.results("i64 i32").declines("result `indices` must be int32");
    case.results("i32[1,6] i32").declines("result `indices` must have shape [1,5]");
    case.results("i32 f32").declines("result `count` must be int32");
    batched.results("i32 i32[]").declines("result `count` must have shape [2,3], not int32[]");
}

#[test]
fn detection_postprocess() {
    let sizes = ["max_detections", "max_classes_per_detection", "num_classes"];
    let floats =
        ["nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"];
    let args = "f32[1,9,4] f32[1,9,3] f32[9,4]";
    let case = Case::new("TFLite_Detection_PostProcess", args, "f32[] f32[] f32[] f32[]");
    let case = sizes.iter().fold(case, |case, name| case.attr(name, Attr::Int(3)));
    let case = floats.iter().fold(case, |case, name| case.attr(name, Attr::Float(0.5)));
    let results = "f32[1,9,4] f32[1,9] f32[1,9] f32[1]";
    case.gives(results);
    case.args("f32[?,?,6] f32[?,?,4] f32[?,4]").gives(results);

    let kind = case.args("").declines("needs 3 arguments (encodings, scores, anchors), not 0");
    assert_eq!(kind, Decline::Fatal);
    case.results("f32 f32 f32").declines("needs 4 results (boxes, classes, scores, count), not 3");
    case.results("f32 i32 f32 f32").declines("result `classes` must be float32");
    case.needs(&sizes);
    case.needs(&floats);
    for name in sizes.iter().chain(&["detections_per_class"]) {
        case.attr(name, Attr::Int(0))
            .declines(&format!("`{name}` must be a positive int32, not 0"));
    }
    case.attr("max_detections", Attr::Int(1 << 30)).declines("more than the kernel can count");
    case.attr("use_regular_nms", string("yes")).declines("`use_regular_nms` must be a bool");
    case.attr("nms_iou_threshold", Attr::Float(0.0)).declines("must be in (0, 1], not 0");
    case.attr("nms_iou_threshold", Attr::Float(1.5)).declines("must be in (0, 1], not 1.5");
    case.attr("h_scale", Attr::Float(0.0)).declines("`h_scale` must be a divisor, not 0");
    case.arg(0, "i32[1,9,4]").declines("argument `encodings` must be float32");
    case.arg(0, "f32[9,4]").declines("argument `encodings` must have rank 3");
    case.arg(0, "f32[2,9,4]").declines("argument `encodings` must have shape [1,9,4]");
    case.arg(0, "f32[1,9,3]").declines("argument `encodings` must have at least 4 coordinates");
    case.arg(1, "f64[1,9,3]").declines("argument `scores` must be float32");
    case.arg(1, "f32[9,3]").declines("argument `scores` must have rank 3");
    case.arg(1, "f32[1,8,3]").declines("argument `scores` must have shape [1,9,3]");
    case.arg(1, "f32[1,9,5]").declines("must have 3 classes and at most one background column");
    case.arg(2, "f64[9,4]").declines("argument `anchors` must be float32");
    case.arg(2, "f32[8,4]").declines("argument `anchors` must have shape [9,4]");
}
