//! The fusions and the schedule of each program in `programs/`, at full size and with no LLVM.
//!
//! A program's first line names its targets, each with a count of compute units after a `/` if it is not the usual
//! one. `INSTA_UPDATE=always` rewrites the snapshots.

use std::fmt::Write;
use std::fs;

use pjrt_rocm_compiler::{Options, Program};
use target::{DeviceTarget, Target};

fn targets(source: &str) -> impl Iterator<Item = (&str, Target)> {
    let names = source.lines().next().and_then(|line| line.strip_prefix("// targets: ")).unwrap();
    names.split(' ').map(|name| {
        let mut parts = name.split('/');
        let id = parts.next().unwrap().parse().unwrap();
        let compute_units = parts.next().map(|count| count.parse().unwrap());
        (name, DeviceTarget { id, compute_units }.describe().unwrap())
    })
}

/// The text forms for each of a program's targets. Its kernels have to pass the verifier.
fn compile(source: &str, options: &Options) -> String {
    let program = Program::new(import::import("mlir", source.as_bytes()).unwrap(), options).unwrap();
    let mut text = String::new();
    for (name, target) in targets(source) {
        let plan = program.plan(&target).unwrap();
        let lowered = program.lower(&plan, &target).unwrap();
        lowered.verify().unwrap_or_else(|error| panic!("{error}\n{plan}"));
        writeln!(text, "==== {name}\n{plan}\n{}", lowered.schedule).unwrap();
    }
    text
}

#[test]
fn fusions_and_schedules() {
    insta::glob!("programs/*.mlir", |path| {
        let text = compile(&fs::read_to_string(path).unwrap(), &Options::default());
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("plan", text);
        });
    });
}

#[test]
fn other_candidates_give_other_kernels_that_pass_the_verifier() {
    let mut changed = 0;
    insta::glob!("programs/*.mlir", |path| {
        let source = fs::read_to_string(path).unwrap();
        let [second, later] =
            [1, 14].map(|number| compile(&source, &Options { candidate: Some(number), ..Options::default() }));
        changed += usize::from(second != later);
    });
    assert!(changed >= 10, "only {changed} programs have several candidates");
}
