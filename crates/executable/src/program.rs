//! A compiled program: what it takes and returns, and its code for each target.

use serde::{Deserialize, Serialize};
use target::TargetId;

use crate::{MemoryKind, Schedule, TensorType, Tiling};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Executable {
    pub signature: Signature,
    pub variants: Vec<Variant>,
    /// The program as the frontend sent it, from which more variants can be compiled.
    pub source: Option<Source>,
    /// The frontend's compile options, which mean nothing here.
    pub options: Vec<u8>,
}

impl Executable {
    /// The variant that suits a device best, by AMD's rules for target IDs.
    pub fn variant_for(&self, device: &TargetId) -> Option<&Variant> {
        best_variant(&self.variants, device).map(|index| &self.variants[index])
    }

    /// The memory that one device needs to run a variant.
    pub fn memory_use(&self, variant: &Variant) -> MemoryUse {
        let schedule = &variant.schedule;
        let mut total = MemoryUse {
            temporaries: schedule.temporary_bytes,
            host_temporaries: schedule.host_bytes + schedule.spill_bytes,
            code: (variant.code_object.len() + schedule.constants.len()) as u64,
            ..self.signature.memory_use()
        };
        for (number, Output { array, .. }) in self.signature.results.iter().enumerate() {
            // Such a result is written in device memory, and copied from there.
            if array.memory == MemoryKind::PinnedHost && !schedule.is_pinnable(number) {
                total.temporaries += array.bytes();
            }
        }
        total
    }
}

/// The position of the variant that suits a device best, and the first of equals.
pub fn best_variant<'a>(variants: impl IntoIterator<Item = &'a Variant>, device: &TargetId) -> Option<usize> {
    let fits = variants.into_iter().map(|variant| variant.target.parse::<TargetId>().ok()?.fit(device));
    let fitting = fits.enumerate().filter_map(|(index, fit)| Some((std::cmp::Reverse(fit?), index)));
    fitting.min().map(|(_, index)| index)
}

/// Sizes in bytes. A run holds `arguments + results - aliased + temporaries` on the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    pub arguments: u64,
    pub results: u64,
    /// The results that take over an argument's memory.
    pub aliased: u64,
    pub temporaries: u64,
    /// The code object and its constants.
    pub code: u64,
    pub host_arguments: u64,
    pub host_results: u64,
    pub host_aliased: u64,
    pub host_temporaries: u64,
}

impl MemoryUse {
    /// What a run holds on the device, beside the code.
    pub fn on_device(&self) -> u64 {
        (self.arguments.saturating_add(self.results) - self.aliased).saturating_add(self.temporaries)
    }
}

/// What all variants of a program have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    pub replicas: u32,
    pub partitions: u32,
    pub parameters: Vec<Parameter>,
    pub results: Vec<Output>,
}

impl Signature {
    /// The number of devices that one run takes.
    pub fn devices(&self) -> usize {
        self.replicas as usize * self.partitions as usize
    }

    /// That of the arguments and the results.
    pub fn memory_use(&self) -> MemoryUse {
        let mut total = MemoryUse::default();
        for Parameter { array, .. } in &self.parameters {
            let sum = match array.memory {
                MemoryKind::Device => &mut total.arguments,
                MemoryKind::PinnedHost => &mut total.host_arguments,
            };
            *sum = sum.saturating_add(array.bytes());
        }
        for Output { array, alias } in &self.results {
            let (results, aliased) = match array.memory {
                MemoryKind::Device => (&mut total.results, &mut total.aliased),
                MemoryKind::PinnedHost => (&mut total.host_results, &mut total.host_aliased),
            };
            *results = results.saturating_add(array.bytes());
            *aliased = aliased.saturating_add(if alias.is_some() { array.bytes() } else { 0 });
        }
        total
    }
}

/// One device's share of a parameter or a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    pub ty: TensorType,
    pub memory: MemoryKind,
    /// The order of dimensions in memory, minor to major, where it is not row-major.
    pub layout: Option<Vec<usize>>,
    /// How the whole array is spread, in a program of several partitions.
    pub tiling: Option<Tiling>,
    /// Whether two 4-bit elements share a byte, the first in its low bits. Before format 3 each had its own.
    #[serde(default)]
    pub is_packed: bool,
}

impl Array {
    /// A row-major array that is not part of a larger one.
    pub fn new(ty: TensorType, memory: MemoryKind) -> Self {
        Self { is_packed: ty.dtype.bits() == 4, ty, memory, layout: None, tiling: None }
    }

    /// What it takes in its memory. In a frontend's own arrays, every element has at least a byte.
    pub fn bytes(&self) -> u64 {
        if self.is_packed { self.ty.elements().div_ceil(2) } else { self.ty.bytes() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub array: Array,
    /// A run consumes this argument, whether or not a result takes over its memory.
    pub donated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub array: Array,
    /// The donated parameter, of the same size, whose bytes this result holds when a run starts. The schedule
    /// reads that parameter only through the result, so an argument that cannot be given up is copied there.
    pub alias: Option<u32>,
}

/// A program's code for one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    /// A target ID, such as `gfx908` or `gfx90a:xnack-`.
    pub target: String,
    /// A linked ELF with every kernel of the schedule; empty if there is none.
    pub code_object: Vec<u8>,
    pub schedule: Schedule,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// PJRT's name for the format: `mlir` or `hlo`.
    pub format: String,
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
}
