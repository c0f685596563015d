//! The header: the array's declaration, and for TFLite Micro all that it takes to run the model.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use super::NOTICE;
use super::text::{in_comment, string_literal, words};
use crate::report::{Report, TensorSpec};

pub fn declarations(array: &str) -> String {
    format!(
        "\
#include <stddef.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

extern const unsigned char {array}[];
extern const size_t {array}_size;

#ifdef __cplusplus
}}
#endif
"
    )
}

pub struct Header<'a> {
    pub array: &'a str,
    pub report: &'a Report,
}

impl Display for Header<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (report, prefix) = (self.report, self.array.to_ascii_uppercase());
        let guard = format!("TFLITE_FUSE_{prefix}_H");
        write!(f, "{NOTICE}\n\n#ifndef {guard}\n#define {guard}\n\n{}", declarations(self.array))?;
        if let (Some(arena), Some(methods), Some(signature)) =
            (report.arena_bytes, &report.register, report.signatures.first())
        {
            writeln!(f, "\n/* Enough for the reference kernels on a 64-bit machine. */")?;
            writeln!(f, "#define {prefix}_ARENA_BYTES {arena}")?;
            if let Some(handles) = report.operators.get("VAR_HANDLE") {
                writeln!(f, "\n/* Enough for MicroResourceVariables::Create. */")?;
                writeln!(f, "#define {prefix}_RESOURCE_VARIABLES {handles}")?;
            }
            write_ends(f, &format!("{prefix}_INPUT"), &signature.inputs)?;
            write_ends(f, &format!("{prefix}_OUTPUT"), &signature.outputs)?;
            writeln!(f, "\n#define {prefix}_OPERATOR_COUNT {}", methods.len())?;
            self.write_registration(f, &prefix, methods)?;
        }
        writeln!(f, "\n#endif")
    }
}

impl Header<'_> {
    /// As a template it needs none of Micro's headers, and takes a resolver of any size.
    fn write_registration(
        &self,
        f: &mut Formatter<'_>,
        prefix: &str,
        methods: &[String],
    ) -> fmt::Result {
        let (mut calls, mut kernels) = (Vec::new(), String::new());
        for (index, (method, name)) in methods.iter().zip(self.report.operators.keys()).enumerate()
        {
            calls.push(if method.starts_with("AddCustom(") {
                kernels += &format!(",\n    Kernel* kernel_{index} /* for {} */", in_comment(name));
                format!("resolver.AddCustom({}, kernel_{index}) == 0", string_literal(name))
            } else {
                format!("resolver.{method}() == 0")
            });
        }
        let types = if kernels.is_empty() { "" } else { ", typename Kernel" };
        let (resolver, all) = match calls.is_empty() {
            true => ("", "true".into()),
            false => (" resolver", calls.join("\n      && ")),
        };
        write!(
            f,
            "
#ifdef __cplusplus
extern \"C++\" {{
/* Fills a tflite::MicroMutableOpResolver<{prefix}_OPERATOR_COUNT>. True if all went in. */
template <typename Resolver{types}>
bool {array}_register_operators(Resolver&{resolver}{kernels}) {{
  return {all};
}}
}}
#endif
",
            array = self.array
        )
    }
}

fn write_ends(f: &mut Formatter<'_>, prefix: &str, ends: &[TensorSpec]) -> fmt::Result {
    let mut taken = HashSet::new();
    for (index, end) in ends.iter().enumerate() {
        let mut name = words(&format!("{prefix}_{}", end.name)).to_ascii_uppercase();
        while name == prefix || !taken.insert(name.clone()) {
            name += &format!("_{index}");
        }
        writeln!(f, "\n/* {} */\n#define {name}_INDEX {index}", in_comment(&end.to_string()))?;
        if let (Some(scale), Some(zero_point)) = (end.scale, end.zero_point) {
            writeln!(f, "#define {name}_SCALE {scale:e}f")?;
            writeln!(f, "#define {name}_ZERO_POINT ({zero_point})")?;
        }
    }
    Ok(())
}
