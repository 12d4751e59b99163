//! Executables on disk: round trips, damage, old files, matching and the rules.

use std::process::Command;

use pjrt_rocm_executable::*;
use xxhash_rust::xxh3::xxh3_64;

/// The checksum, the version and the magic.
const SEAL: usize = 8 + 4 + 8;

fn slice(base: Base, offset: u64, size: u64) -> Slice {
    Slice { base, offset, size }
}

fn plain(exchange: Exchange, from: Slice, to: Slice) -> Step {
    Step::Exchange { exchange, from, to, kernels: ExchangeKernels::default(), ticket: None }
}

/// An all-reduce in parts of the sample's result.
fn sum(scratch: Slice, ticket: Option<u32>) -> Step {
    let kernel = Some(ExchangeKernel { kernel: 0, workgroups: 1 });
    Step::Exchange {
        exchange: Exchange::AllReduce { groups: vec![vec![0, 1]], dtype: DType::F32, in_parts: true },
        from: slice(Base::Result(0), 0, 32),
        to: slice(Base::Temporaries, 0, 32),
        kernels: ExchangeKernels { gather: kernel, sum: kernel, scratch: Some(scratch), ..Default::default() },
        ticket,
    }
}

/// Uses what format version 3 adds. The fixture holds it, so it must not change.
fn sample_3() -> Executable {
    let mut executable = sample_2();
    let sweep = Some(Sweep { iterations: 1..4, strides: [0, -32] });
    let to = slice(Base::Host, 64, 32);
    let store = Step::Transfer { from: slice(Base::Temporaries, 0, 32), to, sweep, ticket: Some(0) };
    let steps = vec![
        Step::Repeat { count: 4, body: vec![store, Step::Done { ticket: 0 }] },
        Step::Transfer {
            from: slice(Base::Spill, 0, 32),
            to: slice(Base::Result(0), 0, 32),
            sweep: None,
            ticket: None,
        },
        Step::Case { index: slice(Base::Temporaries, 64, 1), branches: vec![vec![]] },
    ];
    executable.variants[0].schedule = Schedule {
        steps,
        host_bytes: 96,
        spill_bytes: 32,
        pinnable_results: vec![true],
        fitted_to: Some(MemoryLimit { device_bytes: 4096, may_spill: true }),
        largest_arrays: vec![NamedArray { bytes: 32, description: "f32[2,4]".into() }],
        ..executable.variants[0].schedule.clone()
    };
    executable
}

/// Uses what format version 2 adds. The fixture holds it, so it must not change.
fn sample_2() -> Executable {
    let mut executable = sample();
    executable.variants.truncate(1);
    executable.variants[0].schedule.steps =
        vec![sum(slice(Base::Temporaries, 32, 16), Some(7)), Step::Done { ticket: 7 }];
    executable
}

/// Uses every part of format version 1. The fixture holds it, so it must not change.
fn sample() -> Executable {
    let array = |memory| Array::new(TensorType::new(DType::F32, &[2, 4]), memory);
    let tiling = Some(Tiling { tiles: vec![2, 1], devices: vec![1, 0], unreduced: 1 });
    let signature = Signature {
        name: "jit_step".into(),
        replicas: 1,
        partitions: 2,
        parameters: vec![
            Parameter { array: array(MemoryKind::Device), donated: true },
            Parameter { array: Array { layout: Some(vec![0, 1]), ..array(MemoryKind::PinnedHost) }, donated: false },
        ],
        results: vec![Output { array: Array { tiling, ..array(MemoryKind::Device) }, alias: Some(0) }],
    };
    let (result, scratch) = (slice(Base::Result(0), 0, 32), slice(Base::Temporaries, 0, 32));
    let arguments = vec![result, slice(Base::Parameter(1), 0, 32), slice(Base::DeviceIndex, 0, 4)];
    let launch = Step::Launch { kernel: 0, grid: [2, 1, 1], arguments, label: "jit(step)/add".into() };
    let exchange = |exchange, size| plain(exchange, result, slice(Base::Temporaries, 0, size));
    let steps = vec![
        Step::Copy { from: slice(Base::Constants, 0, 4), to: slice(Base::Temporaries, 64, 4) },
        Step::Repeat { count: 3, body: vec![launch.clone()] },
        Step::While { condition: vec![launch], predicate: slice(Base::Temporaries, 64, 1), body: vec![] },
        Step::Case {
            index: slice(Base::Temporaries, 64, 4),
            branches: vec![
                vec![Step::Send { channel: 1, from: result }],
                vec![Step::Receive { channel: 2, to: scratch }],
            ],
        },
        exchange(Exchange::AllGather { groups: vec![vec![0, 1]] }, 64),
        exchange(Exchange::AllToAll { groups: vec![vec![1, 0]] }, 32),
        exchange(Exchange::Permute { pairs: vec![(0, 1)] }, 32),
    ];
    let kernels = vec![Kernel { symbol: "add".into(), threads: 64 }];
    let schedule = Schedule { kernels, constants: vec![1, 2, 3, 4], temporary_bytes: 80, steps, ..Default::default() };
    let variant = |target: &str| Variant {
        target: target.into(),
        code_object: format!("code for {target}").into_bytes(),
        schedule: schedule.clone(),
    };
    Executable {
        signature,
        variants: vec![variant("gfx90a:xnack-"), variant("gfx1100")],
        source: Some(Source { format: "mlir".into(), code: b"module {}".into() }),
        options: vec![8, 1],
    }
}

/// Mends the checksum, as a faulty writer would have written it.
fn reseal(bytes: &mut [u8]) {
    let (body, seal) = bytes.split_at_mut(bytes.len() - SEAL);
    seal[..8].copy_from_slice(&xxh3_64(body).to_le_bytes());
}

#[test]
fn an_executable_survives_a_round_trip() {
    assert_eq!(Executable::from_bytes(&sample().to_bytes()), Ok(sample()));
}

#[test]
fn a_file_of_format_version_1_still_loads() {
    assert_eq!(Executable::from_bytes(include_bytes!("fixtures/version-1.bin")), Ok(sample()));
}

#[test]
fn a_file_of_format_version_2_loads_and_prints() {
    let executable = Executable::from_bytes(include_bytes!("fixtures/version-2.bin")).unwrap();
    assert_eq!(executable, sample_2());
    let launch = "launch add<<<1, 64>>>";
    let start = format!(
        "all_reduce result0[0:32] -> temp[0:32], groups [[0, 1]], of f32, through temp[32:48], {launch}, {launch}"
    );
    assert!(executable.variants[0].schedule.to_string().ends_with(&format!("start #7 {start}\ndone #7\n")));
}

#[test]
fn a_file_of_format_version_3_loads_and_prints() {
    let executable = Executable::from_bytes(include_bytes!("fixtures/version-3.bin")).unwrap();
    assert_eq!(executable, sample_3());
    let text = executable.variants[0].schedule.to_string();
    assert!(text.contains("start #0 transfer temp[0:32] -> host[64:96], in iterations 1..4 by [0, -32]\n"), "{text}");
}

#[test]
fn a_transfer_stays_within_its_memory_in_every_iteration() {
    for (iterations, stride) in [(0..4, -32), (1..4, 32), (0..2, i64::MAX)] {
        let mut executable = sample_3();
        let Step::Repeat { body, .. } = &mut executable.variants[0].schedule.steps[0] else { panic!("no loop") };
        let Step::Transfer { sweep, .. } = &mut body[0] else { panic!("no transfer") };
        *sweep = Some(Sweep { iterations, strides: [0, stride] });
        assert!(executable.validate().is_err(), "by {stride}");
    }
}

#[test]
fn the_fingerprint_is_of_the_code_and_not_of_the_source_or_the_options() {
    assert_eq!(Executable { source: None, options: vec![1], ..sample() }.fingerprint(), sample().fingerprint());
    let changes: [fn(&mut Executable); 3] = [
        |it| it.variants[1].code_object.push(0),
        |it| it.variants[1].schedule.constants[0] = 9,
        |it| it.signature.parameters[1].donated = true,
    ];
    for change in changes {
        let mut other = sample();
        change(&mut other);
        assert_ne!(other.fingerprint(), sample().fingerprint());
    }
}

#[test]
fn a_schedule_prints_a_line_for_each_step() {
    let launch = "launch add<<<2, 64>>>(result0[0:32], param1[0:32], device_index[0:4])  // jit(step)/add";
    let expected = format!(
        "\
constants: 4 bytes
temporaries: 80 bytes
copy const[0:4] -> temp[64:68]
repeat 3 {{
  {launch}
}}
while {{
  {launch}
}} temp[64:65] do {{
}}
switch temp[64:68] {{
  case 0 {{
    send result0[0:32] -> host channel 1
  }}
  default {{
    receive host channel 2 -> temp[0:32]
  }}
}}
all_gather result0[0:32] -> temp[0:64], groups [[0, 1]]
all_to_all result0[0:32] -> temp[0:32], groups [[1, 0]]
permute result0[0:32] -> temp[0:32], pairs [(0, 1)]
"
    );
    assert_eq!(sample().variants[0].schedule.to_string(), expected);
}

#[test]
fn a_label_cannot_forge_a_line_of_a_schedule() {
    let launch = Step::Launch { kernel: 0, grid: [2, 3, 1], arguments: vec![], label: "a\ncopy \x1b".into() };
    let schedule = Schedule {
        kernels: vec![Kernel { symbol: "k".into(), threads: 1 }],
        steps: vec![launch],
        ..Default::default()
    };
    assert_eq!(schedule.to_string(), "launch k<<<(2, 3, 1), 1>>>()  // a\\ncopy \\u{1b}\n");
}

#[test]
fn every_truncation_is_refused_as_one() {
    let bytes = sample().to_bytes();
    for length in 0..bytes.len() {
        assert_eq!(Executable::from_bytes(&bytes[..length]), Err(Error::Truncated), "at {length}");
    }
}

#[test]
fn a_change_to_any_byte_is_refused() {
    let mut bytes = sample().to_bytes();
    for position in 0..bytes.len() {
        bytes[position] ^= 0x10;
        let message = Executable::from_bytes(&bytes).unwrap_err().to_string();
        assert!(message.contains("corrupt"), "at {position}: {message}");
        bytes[position] ^= 0x10;
    }
}

#[test]
fn a_newer_file_asks_for_an_upgrade() {
    let mut bytes = sample().to_bytes();
    let version = bytes.len() - 12;
    bytes[version..version + 4].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
    let error = Executable::from_bytes(&bytes).unwrap_err();
    assert_eq!(error, Error::Newer(FORMAT_VERSION + 1));
    assert!(error.to_string().contains("upgrade"));
}

#[test]
fn mutations_behind_a_good_checksum_are_refused_or_read_but_never_panic() {
    let original = sample().to_bytes();
    let meaningful: Vec<_> = (0..original.len() - SEAL).filter(|&position| original[position] != 0).collect();
    let (mut read, mut refused) = (0, 0);
    for seed in 0..4000u64 {
        let random = |draw: u64| xxh3_64(&(seed << 8 | draw).to_le_bytes()) as usize;
        let mut bytes = original.clone();
        for edit in 0..=seed % 3 {
            let position = meaningful[random(edit) % meaningful.len()];
            // MessagePack's markers for the largest numbers, strings, lists and maps are among these.
            bytes[position] =
                [0, 1, 0x7f, 0xc6, 0xcf, 0xdb, 0xdd, 0xdf, 0xff, random(10 + edit) as u8][random(20 + edit) % 10];
        }
        reseal(&mut bytes);
        match Executable::from_bytes(&bytes) {
            Ok(executable) => {
                assert_eq!(Executable::from_bytes(&executable.to_bytes()), Ok(executable));
                read += 1;
            }
            Err(_) => refused += 1,
        }
    }
    assert!(read > 50 && refused > 2000, "{read} read and {refused} refused");
}

#[test]
fn nesting_is_read_up_to_its_limit_and_refused_beyond() {
    let nested = |depth| {
        let mut executable = sample();
        let steps = &mut executable.variants[0].schedule.steps;
        let index = slice(Base::Temporaries, 0, 4);
        *steps = (1..depth).fold(steps.clone(), |steps, _| vec![Step::Case { index, branches: vec![steps] }]);
        Executable::from_bytes(&executable.to_bytes())
    };
    let check = move || {
        assert!(nested(MAX_NESTING).is_ok());
        assert!(nested(MAX_NESTING + 1).unwrap_err().to_string().contains("nest"));
        assert!(nested(2 * MAX_NESTING).is_err());
    };
    // As much stack as Linux gives a thread, where Rust's tests get less.
    std::thread::Builder::new().stack_size(8 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_schedule_that_breaks_a_rule_is_refused() {
    let (result, scratch) = (slice(Base::Result(0), 0, 32), slice(Base::Temporaries, 0, 32));
    let launch = |kernel, grid, arguments| Step::Launch { kernel, grid, arguments, label: "add".into() };
    let gather = |groups| plain(Exchange::AllGather { groups }, result, scratch);
    let cases = [
        (launch(1, [1; 3], vec![]), "no kernel"),
        (launch(0, [1 << 26, 1, 1], vec![]), "grid"),
        (launch(0, [1, 1 << 16, 1], vec![]), "grid"),
        (launch(0, [1; 3], vec![result; 513]), "513 arguments"),
        (launch(0, [1; 3], vec![slice(Base::Temporaries, 64, 17)]), "outside its 80 bytes"),
        (launch(0, [1; 3], vec![slice(Base::Temporaries, u64::MAX, 2)]), "outside its 80 bytes"),
        (launch(0, [1; 3], vec![slice(Base::Parameter(0), 0, 4)]), "taken over"),
        (Step::Copy { from: result, to: slice(Base::Parameter(1), 0, 32) }, "is written"),
        (Step::Copy { from: scratch, to: slice(Base::Temporaries, 16, 32) }, "overlaps"),
        (Step::Case { index: scratch, branches: vec![] }, "branches"),
        (gather(vec![vec![0, 1]]), "cannot turn 32 bytes into 32"),
        (gather(vec![vec![0], vec![2]]), "not in the run"),
        (sum(slice(Base::Temporaries, 32, 8), None), "16 bytes of scratch"),
        (sum(slice(Base::Temporaries, 16, 16), None), "overlaps"),
        (sum(slice(Base::Temporaries, 32, 16), Some(1)), "never done"),
        (Step::Done { ticket: 1 }, "#1 is not started"),
    ];
    for (step, expected) in cases {
        let mut executable = sample();
        executable.variants[1].schedule.steps.push(Step::Repeat { count: 1, body: vec![step] });
        let message = executable.validate().unwrap_err().to_string();
        assert!(message.contains("gfx1100") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_tiling_must_fit_the_partitions() {
    for (tiles, unreduced) in [(vec![2, 1], 0), (vec![2, 1], 2), (vec![2, 1], u64::MAX), (vec![3, 1], 1), (vec![2], 1)]
    {
        let mut executable = sample();
        executable.signature.results[0].array.tiling = Some(Tiling { tiles, devices: vec![0, 1], unreduced });
        assert!(executable.validate().unwrap_err().to_string().contains("does not tile"));
    }
}

#[test]
fn variants_match_by_processor_then_features_then_generic_target() {
    let mut executable = sample();
    let targets = ["gfx11-generic", "gfx1100", "gfx90a", "gfx90a:xnack+", "gfx906:sramecc+"];
    executable.variants = targets.map(|target| Variant { target: target.into(), ..sample().variants.remove(0) }).into();
    let chosen = |device: &str| executable.variant_for(&device.parse().unwrap()).map(|variant| &*variant.target);
    assert_eq!(chosen("gfx1100"), Some("gfx1100"));
    assert_eq!(chosen("gfx1151"), Some("gfx11-generic"));
    assert_eq!(chosen("gfx90a:sramecc+:xnack+"), Some("gfx90a:xnack+"));
    assert_eq!(chosen("gfx90a:sramecc+:xnack-"), Some("gfx90a"));
    assert_eq!(chosen("gfx906:sramecc-:xnack-"), None);
    assert_eq!(chosen("gfx942"), None);
}

#[test]
fn clang_offload_bundler_lists_and_extracts_the_code_objects() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in"), sample().to_bytes()).unwrap();
    let bundler = |options: &[&str]| {
        let run =
            |name| Command::new(name).args(["--type=o", "--input=in"]).args(options).current_dir(&folder).output();
        let output = run("clang-offload-bundler-22").or_else(|_| run("clang-offload-bundler"));
        let output = output.expect("clang-offload-bundler, from clang-tools-22, is installed");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };

    let listing = bundler(&["--list"]);
    for variant in sample().variants {
        let entry = format!("hipv4-amdgcn-amd-amdhsa--{}", variant.target);
        assert!(listing.lines().any(|line| line == entry), "{listing}");
        bundler(&["--unbundle", &format!("--targets={entry}"), "--output=out"]);
        assert_eq!(std::fs::read(folder.path().join("out")).unwrap(), variant.code_object);
    }
}
