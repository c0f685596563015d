use super::*;

#[test]
fn ngrams() {
    let dense = Case::new("tftext:Ngrams", "str[2,5]", "str")
        .attr("width", Attr::Int(3))
        .attr("axis", Attr::Int(-1))
        .attr("reduction_type", string("STRING_JOIN"))
        .attr("string_separator", string(" "));
    dense.gives("str[2,3]");
    dense.args("str[1]").gives("str[0]");
    let ragged = dense.args("str[?] i64[3] i64[?]").results("str[?] i64 i64[?]");
    ragged.attr("axis", Attr::Int(2)).gives("str[?] i64[3] i64[?]");

    dense.args("").declines("needs at least 1 argument, not 0");
    ragged.results("str i64").declines("needs as many results as arguments, 3, not 2");
    dense.args("i32[5]").declines("argument `values` must be string, not int32[5]");
    dense.args("str[]").declines("argument `values` must have rank 1 or more");
    dense.args("str[2,0]").declines("argument `values` must not have empty rows");
    ragged.arg(0, "str[?,2]").declines("argument `values` must have rank 1, not string[?,2]");
    ragged.arg(1, "i32[3]").declines("argument `row_splits` must be int64");
    ragged.arg(2, "i64[]").declines("argument `row_splits` must have rank 1");
    dense.results("f32").declines("result `values` must be string");
    dense.results("str[2,5]").declines("result `values` must have shape [2,3]");
    ragged.results("str i64 i32").declines("result `row_splits` must be int64");
    ragged.results("str i64[4] i64").declines("result `row_splits` must have shape [3]");
    dense.needs(&["width", "axis", "reduction_type", "string_separator"]);
    dense.attr("width", Attr::Int(0)).declines("attribute `width` must be a positive int32, not 0");
    dense.attr("axis", Attr::Int(0)).declines("attribute `axis` must name the last axis, not 0");
    dense.attr("reduction_type", string("SUM")).declines("must be STRING_JOIN, not SUM");
}

#[test]
fn whitespace_tokenizer() {
    let case = Case::new("tftext:WhitespaceTokenizer", "str[2,3]", "str i64 i64");
    case.gives("str[?] i64[3] i64[7]");
    case.args("str[?]").results("str[?] i64[?]").gives("str[?] i64[?]");
    case.args("str[]").results("str[?]").gives("str[?]");

    case.args("").declines("needs 1 argument (text), not 0");
    case.args("i32[2,3]").declines("argument `text` must be string");
    case.args("str").declines("argument `text` must have a known rank");
    case.args("str[1,2,3]").declines("argument `text` must have rank 2 or less");
    case.results("str i64").declines("needs 3 results for text of rank 2, not 2");
    case.results("i64 i64 i64").declines("result `tokens` must be string");
    case.results("str[?,?] i64 i64").declines("result `tokens` must have shape [?]");
    case.results("str i64 i32").declines("result `row_splits` must be int64");
    case.results("str i64[7] i64[3]").declines("result `row_splits` must have shape [3]");
}

#[test]
fn sgnn_projection() {
    let case = Case::new("tftext:custom:SgnnProjection", "str[?] i64[4]", "f32[?,2]")
        .attr("hash_seed", ints(&[5, -7]))
        .attr("buckets", Attr::Int(100));
    case.gives("f32[3,2]");
    case.arg(1, "i32[?]").gives("f32[?,2]");
    case.results("f64[?,2]").gives("f64[3,2]");

    case.args("str[?]").declines("needs 2 arguments (values, row_splits), not 1");
    case.results("").declines("needs 1 result (projection), not 0");
    case.arg(0, "f32[?]").declines("argument `values` must be string");
    case.arg(0, "str[?,?]").declines("argument `values` must have rank 1");
    case.arg(1, "f32[4]").declines("argument `row_splits` must be int32 or int64");
    case.arg(1, "i64[]").declines("argument `row_splits` must have rank 1");
    case.arg(1, "i64[0]").declines("argument `row_splits` must not be empty");
    case.needs(&["hash_seed", "buckets"]);
    case.attr("hash_seed", ints(&[1, 1 << 31])).declines("`hash_seed` must hold int32");
    case.attr("buckets", Attr::Int(0)).declines("`buckets` must be a positive int32, not 0");
    case.results("i32").declines("result `projection` must be float32");
    case.results("f32[?,3]").declines("result `projection` must have shape [3,2]");
}
