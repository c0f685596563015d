use super::*;

fn warp() -> Case {
    Case::new("addons:DenseImageWarp", "f32[1,2,2,1] f32[1,2,2,2]", "f32")
}

#[test]
fn every_spelling_is_read_and_implements_comes_first() {
    let Case { name, args, results, options, .. } = warp();
    let verdict = |attrs: &[(&str, Attr)]| {
        consider(&function(&args, &results, attrs.iter().cloned().collect()), &args, &options)
    };
    let spellings = [
        vec![("_implements", string(name))],
        vec![("_implements", Attr::Func(name.into(), Attrs::default()))],
        vec![("api_implements", string(name))],
        vec![("api_implements", string("other")), ("_implements", string(name))],
    ];
    for attrs in spellings {
        let verdict = verdict(&attrs).unwrap();
        assert_eq!(verdict.annotation, name);
        assert_eq!(verdict.outcome.unwrap().operator, "DenseImageWarp");
    }
    assert!(verdict(&[("_reference", string(name))]).is_none());
}

#[test]
fn unknown_names_and_tokens_are_declined() {
    let named = |name| warp().with(|case| case.name = name);
    assert_eq!(named("addons:DenseImageWarp2").declines("no fusion is known"), Decline::Unknown);
    let kind = named("addons:DenseImageWarp,Fast").declines("the token `Fast` is not known");
    assert_eq!(kind, Decline::Mismatch);
}

#[test]
fn portable_declines_only_kernels_that_stock_litert_lacks() {
    let portable = |case: Case| case.with(|case| case.options.portable = true);
    assert_eq!(portable(warp()).declines("stock LiteRT lacks the kernel"), Decline::ByOption);
    portable(Case::new("embedding_matmul", "f32[5,3] i32[2]", "f32")).gives("f32[2,3]");
}

#[test]
fn fusable_op() {
    let unmarked = Case::new("mix", "f32[2] i32[]", "f32[?,3] str");
    let case = unmarked.attr("tfl_fusable_op", Attr::Bool(true));
    case.attr("T", Attr::Type(DType::I64)).attr("_hint", Attr::Shape(None)).gives("f32[?,3] str");
    unmarked.attr("tfl_fusable_op", Attr::Bool(false)).declines("no fusion is known");
    case.with(|case| case.name = "").declines("the annotation needs a name");
    case.results("").declines("needs at least 1 result");
    case.arg(1, "resource[]").declines("argument 1 must hold data, not resource");
    case.results("resource[]").declines("result 0 must hold data, not resource");
    case.attr("size", Attr::Shape(None)).declines("attribute `size` must be a number, bool");
}
