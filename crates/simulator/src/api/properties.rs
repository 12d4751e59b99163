//! What a device says about itself.

use std::slice;

use super::{Out, export};
use crate::error::{Result, ensure, error};
use crate::launch::{MAX_GRID, MAX_WORKGROUP_SIZE};
use crate::machine::machine;

/// The facts behind properties and attributes.
struct Facts {
    name: &'static str,
    uuid: String,
    target: String,
    memory_bytes: u64,
    lds_bytes: u32,
    wave_size: u32,
    clock_khz: u32,
    major: u32,
    minor: u32,
    multiprocessors: u32,
    integrated: u32,
    pci_bus: u32,
}

const REGISTERS_PER_WORKGROUP: u32 = 65536;
const THREADS_PER_MULTIPROCESSOR: u32 = 2048;

impl Facts {
    fn of(ordinal: i32) -> Result<Self> {
        let machine = machine()?;
        let config = &machine.device(ordinal)?.config;
        let number = &config.processor["gfx".len()..];
        let (major, rest) = number.split_at(number.len() - 2);
        let major = major.parse().unwrap_or(0);
        let is_rdna = config.is_rdna();
        Ok(Self {
            name: config.product.name,
            uuid: config.uuid(),
            target: config.target(),
            memory_bytes: config.memory_bytes,
            lds_bytes: config.product.lds_bytes(),
            wave_size: if is_rdna { 32 } else { 64 },
            clock_khz: config.product.clock_mhz * 1000,
            major,
            minor: u32::from_str_radix(&rest[..1], 16).unwrap_or(0),
            // On RDNA, HIP counts workgroup processors, which are pairs of compute units.
            multiprocessors: config.product.compute_units / if is_rdna { 2 } else { 1 },
            integrated: (config.product.integrated && machine.release.reports_integrated()).into(),
            pci_bus: config.slot as u32 + 1,
        })
    }

    /// `hipDeviceProp_tR0600`.
    fn properties(&self) -> [u8; 1472] {
        let mut out = Fields([0; _]);
        out.text(0, self.name);
        out.text(256, &self.uuid);
        out.sizes(288, &[self.memory_bytes, self.lds_bytes.into()]); // totalGlobalMem, sharedMemPerBlock
        out.ints(304, &[REGISTERS_PER_WORKGROUP, self.wave_size]); // regsPerBlock, warpSize
        out.ints(320, &[MAX_WORKGROUP_SIZE; 4]); // maxThreadsPerBlock, maxThreadsDim
        out.ints(336, &MAX_GRID);
        out.ints(348, &[self.clock_khz]);
        out.ints(360, &[self.major, self.minor]);
        out.ints(388, &[self.multiprocessors]);
        out.ints(396, &[self.integrated, 1]); // integrated, canMapHostMemory
        out.ints(576, &[1]); // concurrentKernels
        out.ints(584, &[self.pci_bus]);
        out.ints(604, &[1]); // unifiedAddressing
        out.ints(624, &[THREADS_PER_MULTIPROCESSOR]);
        out.text(1160, &self.target);
        out.sizes(1416, &[self.lds_bytes.into()]); // maxSharedMemoryPerMultiProcessor
        out.0
    }

    /// `hipDeviceProp_t` as it was before HIP 6.
    fn old_properties(&self) -> [u8; 792] {
        let mut out = Fields([0; _]);
        out.text(0, self.name);
        out.sizes(256, &[self.memory_bytes, self.lds_bytes.into()]); // totalGlobalMem, sharedMemPerBlock
        out.ints(272, &[REGISTERS_PER_WORKGROUP, self.wave_size]); // regsPerBlock, warpSize
        out.ints(280, &[MAX_WORKGROUP_SIZE; 4]); // maxThreadsPerBlock, maxThreadsDim
        out.ints(296, &MAX_GRID);
        out.ints(308, &[self.clock_khz]);
        out.ints(328, &[self.major, self.minor, self.multiprocessors]);
        out.ints(344, &[THREADS_PER_MULTIPROCESSOR]);
        out.ints(360, &[1, 0, self.pci_bus]); // concurrentKernels, pciDomainID, pciBusID
        out.sizes(376, &[self.lds_bytes.into()]); // maxSharedMemoryPerMultiProcessor
        out.ints(388, &[1]); // canMapHostMemory
        out.text(396, &self.target);
        out.ints(652, &[self.integrated]);
        out.0
    }

    /// By its `hipDeviceAttribute_t`.
    fn attribute(&self, attribute: u32) -> Option<u32> {
        Some(match attribute {
            3 | 8 | 85 => 1,                  // CanMapHostMemory, ConcurrentKernels, UnifiedAddressing
            10 | 24 | 65 | 68 | 69 | 88 => 0, // CooperativeLaunch, ManagedMemory, ..., MemoryPoolsSupported
            5 => self.clock_khz,
            16 => self.integrated,
            23 => self.major,
            26..=28 | 56 => MAX_WORKGROUP_SIZE, // MaxBlockDimX to Z, MaxThreadsPerBlock
            29..=31 => MAX_GRID[attribute as usize - 29],
            57 => THREADS_PER_MULTIPROCESSOR,
            61 => self.minor,
            63 => self.multiprocessors,
            67 => self.pci_bus,
            71 => REGISTERS_PER_WORKGROUP,
            74..=76 | 10002 => self.lds_bytes, // shared memory a block, and a multiprocessor
            87 => self.wave_size,
            _ => return None,
        })
    }
}

/// A C struct that is written by offset, since most of its hundred fields stay zero.
struct Fields<const N: usize>([u8; N]);

impl<const N: usize> Fields<N> {
    fn put(&mut self, offset: usize, bytes: impl Iterator<Item = u8>) {
        for (place, byte) in self.0[offset..].iter_mut().zip(bytes) {
            *place = byte;
        }
    }

    fn text(&mut self, offset: usize, text: &str) {
        self.put(offset, text.bytes());
    }

    fn ints(&mut self, offset: usize, values: &[u32]) {
        self.put(offset, values.iter().flat_map(|value| value.to_ne_bytes()));
    }

    fn sizes(&mut self, offset: usize, values: &[u64]) {
        self.put(offset, values.iter().flat_map(|value| value.to_ne_bytes()));
    }
}

export! {
    fn hipGetDevicePropertiesR0600(properties: Out<[u8; 1472]>, ordinal: i32) {
        properties.set(Facts::of(ordinal)?.properties())
    }

    fn hipGetDevicePropertiesR0000(properties: Out<[u8; 792]>, ordinal: i32) {
        properties.set(Facts::of(ordinal)?.old_properties())
    }

    fn hipGetDeviceProperties(properties: Out<[u8; 792]>, ordinal: i32) {
        properties.set(Facts::of(ordinal)?.old_properties())
    }

    fn hipDeviceGetAttribute(value: Out<u32>, attribute: u32, ordinal: i32) {
        let known = Facts::of(ordinal)?.attribute(attribute);
        value.set(known.ok_or_else(|| error!(InvalidValue, "device attribute {attribute} is not simulated"))?)
    }

    fn hipDeviceTotalMem(bytes: Out<u64>, ordinal: i32) {
        bytes.set(Facts::of(ordinal)?.memory_bytes)
    }

    fn hipDeviceGetName(buffer: *mut u8, capacity: i32, ordinal: i32) {
        ensure!(!buffer.is_null() && capacity > 0, InvalidValue, "there is no room for the name");
        let name = Facts::of(ordinal)?.name.as_bytes();
        let length = name.len().min(capacity as usize - 1);
        // SAFETY: the caller's buffer holds `capacity` bytes.
        let buffer = unsafe { slice::from_raw_parts_mut(buffer, length + 1) };
        buffer[..length].copy_from_slice(&name[..length]);
        buffer[length] = 0;
        Ok(())
    }
}
