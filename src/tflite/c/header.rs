//! The header: the array's declaration, and for TFLite Micro all that it takes to run the model.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use super::NOTICE;
use super::self_test::{self, Numbers, SelfTest};
use super::text::{in_comment, string_literal, words};
use crate::backends::micro::{Build, arena_bytes, narrow_registrations};
use crate::ir::{DType, Program, Value};
use crate::report::{Report, Stream, TensorSpec};

/// How the preprocessor tells each build. A library's own macro is often not defined for the app's
/// files, so those of the platform count too.
const BUILDS: [(&str, Build); 5] = [
    ("defined(__ARM_FEATURE_MVE)", Build::Helium),
    (
        "defined(CMSIS_NN) || (defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M')",
        Build::Cmsis,
    ),
    ("defined(CONFIG_IDF_TARGET_ESP32P4)", Build::EspP4),
    ("defined(CONFIG_IDF_TARGET) && !defined(CONFIG_IDF_TARGET_ESP32S3)", Build::Esp),
    ("defined(ESP_NN) || defined(ESP_PLATFORM)", Build::EspS3),
];

const RESOLVER_HEADER: &str = "tensorflow/lite/micro/micro_mutable_op_resolver.h";

const NUMBERS_PER_LINE: usize = 16;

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
    pub program: &'a Program,
    pub report: &'a Report,
    pub labels: &'a [(String, Vec<String>)],
}

impl Display for Header<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (report, prefix) = (self.report, self.array.to_ascii_uppercase());
        let guard = format!("TFLITE_FUSE_{prefix}_H");
        write!(f, "{NOTICE}\n\n#ifndef {guard}\n#define {guard}\n\n{}", declarations(self.array))?;
        if let (Some(release), Some(methods), Some(signature)) =
            (&report.min_micro_release, &report.register, report.signatures.first())
        {
            writeln!(f, "\n/* For TFLite Micro of {release} or later. */")?;
            self.write_arena(f, &prefix)?;
            if let Some(handles) = report.operators.get("VAR_HANDLE") {
                writeln!(f, "\n/* Enough for MicroResourceVariables::Create. */")?;
                writeln!(f, "#define {prefix}_RESOURCE_VARIABLES {handles}")?;
            }
            report.stream.iter().try_for_each(|stream| self.write_stream(f, &prefix, stream))?;
            let graph = &self.program.entries[0].graph;
            self.write_tensors(
                f,
                &format!("{prefix}_INPUT"),
                &signature.inputs,
                &graph.inputs,
                &[],
            )?;
            let outputs = format!("{prefix}_OUTPUT");
            self.write_tensors(f, &outputs, &signature.outputs, &graph.outputs, self.labels)?;
            writeln!(f, "\n#define {prefix}_OPERATOR_COUNT {}", methods.len())?;
            self.write_registration(f, &prefix, methods)?;
            match self_test::find(self.program) {
                Ok(test) => self.write_self_test(f, &test)?,
                Err(why) => {
                    writeln!(f, "\n/* It has no self-test: {}. */", in_comment(why.message()))?
                }
            }
        }
        writeln!(f, "\n#endif")
    }
}

impl Header<'_> {
    fn write_arena(&self, f: &mut Formatter<'_>, prefix: &str) -> fmt::Result {
        writeln!(f, "\n#if defined(ESP_PLATFORM) && defined(__has_include)")?;
        writeln!(
            f,
            "#if __has_include(\"sdkconfig.h\")\n#include \"sdkconfig.h\"\n#endif\n#endif"
        )?;
        writeln!(f, "\n/* Enough for the kernel library that the firmware is built with. */")?;
        let define =
            |build| format!("#define {prefix}_ARENA_BYTES {}", arena_bytes(self.program, build));
        for (number, (condition, build)) in BUILDS.into_iter().enumerate() {
            writeln!(
                f,
                "#{} {condition}\n{}",
                if number == 0 { "if" } else { "elif" },
                define(build)
            )?;
        }
        writeln!(f, "#else\n{}\n#endif", define(Build::Reference))
    }

    fn write_stream(&self, f: &mut Formatter<'_>, prefix: &str, stream: &Stream) -> fmt::Result {
        writeln!(
            f,
            "\n/* The new frames for each call, and the frames of the output that come before the signal's. */"
        )?;
        writeln!(f, "#define {prefix}_STREAM_HOP {}", stream.inputs[0].hop)?;
        writeln!(f, "#define {prefix}_STREAM_DELAY {}", stream.delay)?;
        if let Some(window) = stream.inputs[0].window {
            writeln!(f, "#define {prefix}_STREAM_WINDOW {window}")?;
        }
        if !stream.states.is_empty() {
            return Ok(());
        }
        write!(
            f,
            "
#ifdef __cplusplus
extern \"C++\" {{
/* Makes the next call start a new signal. It takes the tflite::MicroResourceVariables. */
template <typename Variables>
bool {}_reset(Variables& variables) {{
  return variables.ResetAll() == 0;
}}
}}
#endif
",
            self.array
        )
    }

    /// Shapes and labels are initializers, which take no flash unless the app uses them.
    fn write_tensors(
        &self,
        f: &mut Formatter<'_>,
        prefix: &str,
        tensors: &[TensorSpec],
        values: &[Value],
        labels: &[(String, Vec<String>)],
    ) -> fmt::Result {
        let mut taken = HashSet::new();
        for (index, (tensor, &value)) in tensors.iter().zip(values).enumerate() {
            let mut name = words(&format!("{prefix}_{}", tensor.name)).to_ascii_uppercase();
            while name == prefix || !taken.insert(name.clone()) {
                name += &format!("_{index}");
            }
            writeln!(
                f,
                "\n/* {} */\n#define {name}_INDEX {index}",
                in_comment(&tensor.to_string())
            )?;
            let fact = self.program.entries[0].graph.fact(value);
            let sizes = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed().unwrap_or(1)));
            let (count, width) =
                (sizes.iter().product::<i64>(), fact.stored_type().size().unwrap_or(0));
            writeln!(f, "#define {name}_RANK {}", sizes.len())?;
            if !sizes.is_empty() {
                let sizes = Vec::from_iter(sizes.iter().map(i64::to_string));
                writeln!(f, "#define {name}_SHAPE {{{}}}", sizes.join(", "))?;
            }
            writeln!(
                f,
                "#define {name}_SIZE {count}\n#define {name}_BYTES {}",
                count * width as i64
            )?;
            if let (Some(scale), Some(zero_point)) = (tensor.scale, tensor.zero_point) {
                writeln!(f, "#define {name}_SCALE {scale:e}f")?;
                writeln!(f, "#define {name}_ZERO_POINT ({zero_point})")?;
            }
            for (_, labels) in labels.iter().filter(|(output, _)| *output == tensor.name) {
                writeln!(
                    f,
                    "#define {name}_LABEL_COUNT {}\n#define {name}_LABELS {{ \\",
                    labels.len()
                )?;
                labels
                    .iter()
                    .try_for_each(|label| writeln!(f, "  {}, \\", string_literal(label)))?;
                writeln!(f, "}}")?;
            }
        }
        Ok(())
    }

    /// The arrays of a template are in the firmware only if it is called.
    fn write_self_test(&self, f: &mut Formatter<'_>, test: &SelfTest) -> fmt::Result {
        let state = if test.calls > 1 { " It needs the first state, and changes it." } else { "" };
        write!(
            f,
            "
#ifdef __cplusplus
#include <stdint.h>

extern \"C++\" {{
/* Runs a stored input on a tflite::MicroInterpreter whose tensors are allocated.
   True if this build computes the expected outputs.{state} */
template <typename Interpreter>
bool {}_self_test(Interpreter& interpreter) {{
",
            self.array
        )?;
        for (index, numbers) in test.inputs.iter().enumerate() {
            write_array(f, &format!("input_{index}"), numbers)?;
        }
        for (index, (numbers, _)) in test.outputs.iter().enumerate() {
            write_array(f, &format!("output_{index}"), numbers)?;
        }
        let elements = |side: &str, index: usize, numbers: &Numbers| {
            let (count, name) = (numbers.elements.len(), type_name(numbers.dtype));
            let element =
                format!("static_cast<{name}*>(interpreter.{side}({index})->data.data)[i]");
            (format!("for (size_t i = 0; i < {count}; i++)"), element)
        };
        writeln!(f, "  for (int call = 0; call < {}; call++) {{", test.calls)?;
        for (index, numbers) in test.inputs.iter().enumerate() {
            let (each, element) = elements("input", index, numbers);
            writeln!(f, "    {each} {{\n      {element} = input_{index}[i];\n    }}")?;
        }
        writeln!(f, "    if (interpreter.Invoke() != 0) return false;\n  }}")?;
        for (index, (numbers, tolerance)) in test.outputs.iter().enumerate() {
            let (each, element) = elements("output", index, numbers);
            let wide = if numbers.dtype == DType::F32 { DType::F32 } else { DType::I64 };
            let (name, tolerance) = (type_name(wide), literal(wide, *tolerance));
            writeln!(f, "  {each} {{\n    const {name} found = {element};")?;
            writeln!(f, "    const {name} error = found - output_{index}[i];")?;
            writeln!(
                f,
                "    if (!(-{tolerance} <= error && error <= {tolerance})) return false;\n  }}"
            )?;
        }
        writeln!(f, "  return true;\n}}\n}}\n#endif")
    }

    /// As a template it needs none of Micro's headers, and takes a resolver of any size.
    fn write_registration(
        &self,
        f: &mut Formatter<'_>,
        prefix: &str,
        methods: &[String],
    ) -> fmt::Result {
        let (mut calls, mut kernels) = (Vec::new(), String::new());
        let narrow = narrow_registrations(self.program);
        if !narrow.is_empty() {
            write!(
                f,
                "
/* With CMSIS-NN, these link only the routines for the types that the model has. */
#if defined(CMSIS_NN) && defined(__cplusplus) && defined(__has_include)
#if __has_include(\"{RESOLVER_HEADER}\")
extern \"C++\" {{
#include \"{RESOLVER_HEADER}\"
}}
#define {prefix}_KERNEL(registration) registration
#endif
#endif
#ifndef {prefix}_KERNEL
#define {prefix}_KERNEL(registration)
#endif
"
            )?;
        }
        for (index, (method, name)) in methods.iter().zip(self.report.operators.keys()).enumerate()
        {
            calls.push(if method.starts_with("AddCustom(") {
                kernels += &format!(",\n    Kernel* kernel_{index} /* for {} */", in_comment(name));
                format!("resolver.AddCustom({}, kernel_{index}) == 0", string_literal(name))
            } else if let Some(registration) = narrow.get(name.as_str()) {
                format!("resolver.{method}({prefix}_KERNEL({registration})) == 0")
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

fn write_array(f: &mut Formatter<'_>, name: &str, numbers: &Numbers) -> fmt::Result {
    writeln!(f, "  static const {} {name}[] = {{", type_name(numbers.dtype))?;
    for line in numbers.elements.chunks(NUMBERS_PER_LINE) {
        let literals = Vec::from_iter(line.iter().map(|&number| literal(numbers.dtype, number)));
        writeln!(f, "    {},", literals.join(", "))?;
    }
    writeln!(f, "  }};")
}

fn type_name(dtype: DType) -> String {
    match dtype {
        DType::F32 => "float".into(),
        DType::Bool => "bool".into(),
        integer => format!("{integer}_t"),
    }
}

fn literal(dtype: DType, number: f64) -> String {
    match dtype {
        DType::F32 => format!("{:e}f", number as f32),
        _ => (number as i64).to_string(),
    }
}
