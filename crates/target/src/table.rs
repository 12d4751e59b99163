//! The table of targets.
//!
//! Sizes and peak rates are the architectures' own. The latencies of barriers, memory, launches and the host were
//! measured on the rig alone, and stand in for AMD's.

use crate::{ComputeUnit, Family, Fp8, Latencies, Target, matrix};

const KIB: u32 = 1024;

const GCN_UNIT: ComputeUnit = ComputeUnit {
    register_file: 64 * KIB,
    max_threads: 2560,
    saturating_waves: 4,
    flops_per_cycle: 128,
    lds_bytes_per_cycle: 128,
    cache_bytes_per_cycle: 64,
};
const CDNA_UNIT: ComputeUnit = ComputeUnit { register_file: 128 * KIB, max_threads: 2048, ..GCN_UNIT };
const RDNA_UNIT: ComputeUnit = ComputeUnit { max_threads: 1024, ..GCN_UNIT };
/// The larger RDNA 3 products, and RDNA 4, have half as many registers again.
const LARGE_RDNA_UNIT: ComputeUnit = ComputeUnit { register_file: 96 * KIB, ..RDNA_UNIT };

const LATENCIES: Latencies =
    Latencies { instruction_cycles: 4, barrier_cycles: 100, memory_ns: 800, launch_ns: 2000, host_wait_ns: 10_000 };

const GCN5: Target = Target {
    name: "gfx9-generic",
    family: Family::Gfx9,
    generic: Some("gfx9-generic"),
    has_xnack: true,
    has_sramecc: false,
    wave_size: 64,
    lds_bytes: 64 * KIB,
    registers: 256,
    compute_unit: GCN_UNIT,
    compute_units: 64,
    dies: 1,
    latencies: LATENCIES,
    bandwidth: 484,
    gflops: 12_300,
    copies_to_lds: false,
    rounds_to_bf16: false,
    has_paired_floats: false,
    fp8: None,
    matrix: &[],
};

const CDNA1: Target =
    Target { generic: None, has_sramecc: true, registers: 512, compute_unit: CDNA_UNIT, matrix: matrix::CDNA1, ..GCN5 };

const CDNA2: Target = Target { matrix: matrix::CDNA2, has_paired_floats: true, ..CDNA1 };

const CDNA3: Target = Target {
    generic: Some("gfx9-4-generic"),
    dies: 8,
    has_paired_floats: true,
    fp8: Some(Fp8::Fnuz),
    matrix: matrix::CDNA3,
    ..CDNA1
};

const CDNA4: Target = Target {
    lds_bytes: 160 * KIB,
    compute_unit: ComputeUnit { lds_bytes_per_cycle: 256, ..CDNA_UNIT },
    copies_to_lds: true,
    rounds_to_bf16: true,
    fp8: Some(Fp8::Ocp),
    matrix: matrix::CDNA4,
    ..CDNA3
};

const RDNA1: Target = Target {
    family: Family::Gfx10,
    generic: Some("gfx10-1-generic"),
    wave_size: 32,
    compute_unit: RDNA_UNIT,
    latencies: Latencies { instruction_cycles: 5, ..LATENCIES },
    ..GCN5
};

const RDNA1_WITH_DOTS: Target = Target { matrix: matrix::RDNA_DOTS, ..RDNA1 };

const RDNA2: Target = Target { generic: Some("gfx10-3-generic"), has_xnack: false, ..RDNA1_WITH_DOTS };

const RDNA3: Target = Target { family: Family::Gfx11, generic: Some("gfx11-generic"), matrix: matrix::RDNA3, ..RDNA2 };

const LARGE_RDNA3: Target = Target { compute_unit: LARGE_RDNA_UNIT, ..RDNA3 };

const RDNA4: Target = Target {
    compute_unit: LARGE_RDNA_UNIT,
    family: Family::Gfx12,
    generic: Some("gfx12-generic"),
    fp8: Some(Fp8::Ocp),
    matrix: matrix::RDNA4,
    ..RDNA2
};

#[cfg(feature = "nvptx")]
const HOPPER: Target = Target {
    family: Family::Nvidia,
    generic: None,
    has_xnack: false,
    wave_size: 32,
    lds_bytes: 226 * KIB,
    copies_to_lds: true,
    rounds_to_bf16: true,
    fp8: Some(Fp8::Ocp),
    compute_unit: ComputeUnit { max_threads: 2048, flops_per_cycle: 256, ..GCN_UNIT },
    matrix: matrix::HOPPER,
    ..GCN5
};

const fn row(name: &'static str, architecture: Target, compute_units: u32, bandwidth: u32, gflops: u32) -> Target {
    Target { name, compute_units, bandwidth, gflops, ..architecture }
}

/// An APU's bandwidth is that of the memory it is usually sold with.
pub(crate) static TARGETS: &[Target] = &[
    row("gfx900", GCN5, 64, 484, 12_300),
    row("gfx902", GCN5, 11, 47, 1_800),
    row("gfx904", GCN5, 20, 189, 3_300),
    row("gfx906", Target { has_sramecc: true, matrix: matrix::GCN_DOTS, ..GCN5 }, 60, 1024, 13_400),
    row("gfx908", CDNA1, 120, 1228, 23_100),
    row("gfx909", GCN5, 3, 38, 400),
    row("gfx90a", CDNA2, 110, 1600, 23_900),
    row("gfx90c", GCN5, 8, 51, 2_000),
    row("gfx942", CDNA3, 304, 5300, 81_700),
    row("gfx950", CDNA4, 256, 8000, 78_600),
    row("gfx1010", RDNA1, 40, 448, 9_750),
    row("gfx1011", RDNA1_WITH_DOTS, 40, 394, 5_300),
    row("gfx1012", RDNA1_WITH_DOTS, 22, 224, 5_200),
    row("gfx1013", RDNA1, 24, 448, 6_100),
    row("gfx1030", RDNA2, 80, 512, 23_000),
    row("gfx1031", RDNA2, 40, 384, 13_200),
    row("gfx1032", RDNA2, 32, 256, 10_600),
    row("gfx1033", RDNA2, 8, 88, 1_600),
    row("gfx1034", RDNA2, 16, 144, 5_800),
    row("gfx1035", RDNA2, 12, 102, 3_400),
    row("gfx1036", RDNA2, 2, 83, 560),
    row("gfx1100", LARGE_RDNA3, 96, 960, 30_700),
    row("gfx1101", LARGE_RDNA3, 60, 624, 18_700),
    row("gfx1102", RDNA3, 32, 288, 10_900),
    row("gfx1103", RDNA3, 12, 90, 4_100),
    row("gfx1150", RDNA3, 16, 120, 5_900),
    row("gfx1151", LARGE_RDNA3, 40, 256, 14_800),
    row("gfx1152", RDNA3, 8, 120, 3_000),
    row("gfx1153", RDNA3, 2, 90, 700),
    row("gfx1200", RDNA4, 32, 320, 12_800),
    row("gfx1201", RDNA4, 64, 640, 24_300),
    row("gfx9-generic", GCN5, 60, 1024, 13_400),
    row("gfx9-4-generic", Target { fp8: None, matrix: matrix::CDNA3_AND_4, ..CDNA3 }, 304, 5300, 81_700),
    row("gfx10-1-generic", RDNA1, 40, 448, 9_750),
    row("gfx10-3-generic", RDNA2, 80, 512, 23_000),
    row("gfx11-generic", RDNA3, 96, 960, 30_700),
    row("gfx12-generic", RDNA4, 64, 640, 24_300),
    #[cfg(feature = "nvptx")]
    row("sm_90", HOPPER, 132, 3350, 66_900),
];
