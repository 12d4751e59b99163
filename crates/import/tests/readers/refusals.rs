//! What is wrong with a program is said clearly, and soon.

use pjrt_rocm_import::{Error, import};

use crate::{program, read};

/// The error of a function with this body, which starts on line 2.
fn refusal(body: &str) -> Error {
    read(&format!("func.func @main(%x: tensor<2xf32>) {{\n{body}\n return\n}}")).unwrap_err()
}

#[test]
fn a_syntax_error_has_its_line_and_column() {
    for (body, expected) in [
        ("%y = stablehlo.add %x %x : tensor<2xf32>", "line 2, column 23: expected `:`, and found `%x`"),
        ("\r\n%y = stablehlo.abs %z : tensor<2xf32>", "line 3, column 20: `%z` is not defined"),
        ("%x = stablehlo.abs %x : tensor<2xf32>", "line 2, column 1: `%x` is defined twice"),
        ("%y = stablehlo.abs %x {a = \"é\"} : tensor<2xf33>", "line 2, column 44: expected a type"),
        ("%y = stablehlo.constant dense<[1, 2]> : tensor<3xi8>", "line 2, column 31: expected 3 entries, and found 2"),
        ("%y = stablehlo.constant dense<[1, 256]> : tensor<2xi8>", "line 2, column 35: the number is no i8"),
        ("%y = \"stablehlo.abs\"(%x) : (tensor<f32>) -> tensor<f32>", "line 2, column 28: these are not the types"),
        ("%y = \"stablehlo.abs(%x)", "line 2, column 6: the string has no end"),
    ] {
        let message = refusal(body).to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(read("func.func @main() {\r  ?\r}").unwrap_err().to_string().contains("line 2, column 3"));
}

#[test]
fn what_is_missing_is_named_with_its_source_line() {
    for (body, expected) in [
        (r#""stablehlo.outfeed"(%x) : (tensor<2xf32>) -> ()"#, "the operation `stablehlo.outfeed` is not supported"),
        (
            "stablehlo.custom_call @mine() {api_version = 2 : i32} : () -> ()",
            "`mine` is not supported: its API version",
        ),
        ("stablehlo.custom_call @__gpu$xla.gpu.triton() : () -> ()", "a kernel for another compiler"),
        ("%y = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<?xf32>", "dynamic shape"),
    ] {
        let error = refusal(&format!("{body} loc(\"jit(f)/op\"(\"model.py\":12:3 to :9))"));
        let message = error.to_string();
        assert!(error.is_unimplemented() && message.contains(expected), "{message}");
        assert!(message.contains("jit(f)/op at model.py:12"), "{message}");
    }
}

#[test]
fn a_broken_rule_is_an_error_of_the_program() {
    let error = refusal("%y = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<3xf32>");
    assert!(
        !error.is_unimplemented() && error.to_string().contains("invalid reshape of (f32[2]) from line 2"),
        "{error}"
    );
    assert!(refusal("call @main(%x) : (tensor<2xf32>) -> ()").to_string().contains("calls itself"));
    assert!(read("HloModule jit_f\n").unwrap_err().to_string().contains("HLO text is not supported"));
    assert!(import("tensorflow", b"").unwrap_err().is_unimplemented());
}

#[test]
fn a_truncated_program_is_refused() {
    for (format, name) in [("mlir", "sharded.mlirbc"), ("hlo", "special.hlo")] {
        let code = program(name);
        assert!((0..code.len() * 3 / 4).step_by(37).all(|length| import(format, &code[..length]).is_err()), "{name}");
    }
}

#[test]
fn nesting_and_growth_beyond_the_limits_are_refused() {
    let doubling = |level: u32| {
        format!("func.func @f{level}() {{ {} return }}\n", format!("call @f{}() : () -> ()\n", level + 1).repeat(2))
    };
    let tuples = |level: u32| format!("!t{} = tuple<!t{level}, !t{level}>\n", level + 1);
    for text in [
        format!("func.func @main() {{ {}", "\"stablehlo.case\"() ({".repeat(100_000)),
        format!("module attributes {{a = {}", "[".repeat(100_000)),
        format!("func.func @main(%x: {}", "tuple<".repeat(100_000)),
        (0..300).map(|level| format!("#a{} = [#a{level}]\n", level + 1)).collect::<String>().replace("#a0", "0"),
        "#a = [#b]\n#b = [#a]\n".into(),
        format!("func.func @main(%x: tensor<{}f32>)", "1x".repeat(65)),
        "func.func @main(%x: tensor<4294967296x4294967296xf32>)".into(),
        (0..64).map(doubling).collect::<String>().replace("@f0", "@main"),
        format!("!t0 = tensor<f32>\n{}", (0..64).map(tuples).collect::<String>()),
    ] {
        assert!(matches!(read(&text), Err(Error::TooLarge { .. })), "{}", &text[..16]);
    }
}
