//! Our declarations against the bindings that `cubecl-hip-sys` generated from HIP's headers. Each becomes an assertion
//! in a program that includes those bindings, and rustc judges it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use pjrt_rocm_hip::sys::{self, DeviceProperties};

/// The files of bindings for each major version of HIP, oldest first.
fn releases() -> BTreeMap<u32, Vec<PathBuf>> {
    let output = Command::new(env!("CARGO")).args(["metadata", "--format-version=1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "cubecl-hip-sys");
    let folder = Path::new(package.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("src/bindings");

    let mut releases = BTreeMap::<_, Vec<_>>::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if let Some((_, rest)) = std::fs::read_to_string(&path).unwrap().split_once("HIP_VERSION_MAJOR: u32 = ") {
            releases.entry(rest.split(';').next().unwrap().parse().unwrap()).or_default().push(path);
        }
    }
    releases.values_mut().for_each(|files| files.sort());
    releases
}

/// Expressions over the bindings, each with the value that we declare.
fn facts() -> Vec<(String, usize)> {
    let constants = [
        ("hipError_t_hipSuccess", sys::SUCCESS),
        ("hipError_t_hipErrorOutOfMemory", sys::ERROR_OUT_OF_MEMORY),
        ("hipError_t_hipErrorNoDevice", sys::ERROR_NO_DEVICE),
        ("hipError_t_hipErrorNotReady", sys::ERROR_NOT_READY),
        ("hipError_t_hipErrorPeerAccessAlreadyEnabled", sys::ERROR_PEER_ACCESS_ALREADY_ENABLED),
        ("hipEventDefault", sys::EVENT_DEFAULT),
        ("hipEventDisableTiming", sys::EVENT_DISABLE_TIMING),
        ("hipHostMallocPortable", sys::HOST_MALLOC_PORTABLE),
        ("hipHostMallocCoherent", sys::HOST_MALLOC_COHERENT),
        ("hipMemcpyKind_hipMemcpyDefault", sys::MEMCPY_DEFAULT),
        ("hipStreamNonBlocking", sys::STREAM_NON_BLOCKING),
    ];
    let mut facts: Vec<_> =
        constants.iter().map(|&(name, value)| (format!("{name} as usize"), value as usize)).collect();
    facts.push(("size_of::<hipError_t>()".into(), size_of::<sys::Status>()));
    facts.push(("size_of::<hipDeviceProp_tR0600>()".into(), size_of::<DeviceProperties>()));
    facts.push(("align_of::<hipDeviceProp_tR0600>()".into(), align_of::<DeviceProperties>()));

    fn field_size<T>(_: fn(DeviceProperties) -> T) -> usize {
        size_of::<T>()
    }
    macro_rules! fields {
        ($($field:ident),*) => {$(
            let field = stringify!($field);
            facts.push((format!("offset_of!(hipDeviceProp_tR0600, {field})"), offset_of!(DeviceProperties, $field)));
            facts.push((format!("field_size(|properties| properties.{field})"), field_size(|ours| ours.$field)));
        )*};
    }
    fields!(name, totalGlobalMem, warpSize, clockRate, multiProcessorCount, integrated, gcnArchName);
    facts
}

fn assertions() -> String {
    let mut program = String::from("use std::mem::offset_of;\n");
    program += "const fn field_size<T>(_: fn(hipDeviceProp_tR0600) -> T) -> usize { size_of::<T>() }\n";
    for (expression, value) in facts() {
        writeln!(program, "const _: () = assert!({expression} == {value});").unwrap();
    }
    for (name, sizes) in sys::FUNCTIONS {
        let types: String = (0..sizes.len()).map(|index| format!("P{index}, ")).collect();
        let checks: String = sizes
            .iter()
            .enumerate()
            .map(|(index, size)| format!("assert!(size_of::<P{index}>() == {size});"))
            .collect();
        let check = format!("const fn check<{types} R>(_: unsafe extern \"C\" fn({types}) -> R) {{ {checks} }}");
        writeln!(program, "const _: () = {{ {check} check({name}) }};").unwrap();
    }
    program
}

/// rustc's complaints, if it has any.
fn judge(bindings: &Path, assertions: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("check.rs"), format!("include!({bindings:?});\n{assertions}")).unwrap();
    let options = ["--edition=2021", "--crate-type=lib", "--emit=metadata", "--cap-lints=allow", "check.rs"];
    let output = Command::new("rustc").args(options).current_dir(&folder).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn layouts_enums_and_signatures_are_those_of_hip_6_and_7() {
    let (releases, assertions) = (releases(), assertions());
    for major in [6, 7] {
        for bindings in [releases[&major].first().unwrap(), releases[&major].last().unwrap()] {
            if let Some(complaints) = judge(bindings, &assertions) {
                panic!("{}:\n{complaints}", bindings.display());
            }
        }
    }

    let planted = assertions.replacen("assert!(size_of::<P0>() == 4)", "assert!(size_of::<P0>() == 8)", 1);
    assert!(judge(&releases[&7][0], &planted).is_some_and(|complaints| complaints.contains("assertion failed")));
}
