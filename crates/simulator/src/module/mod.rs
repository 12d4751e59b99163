//! Code objects loaded on a device, and their kernels.

mod code_object;
mod container;
mod metadata;

use std::slice;
use std::sync::Arc;

use isa::{Family, Kernel};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::code_object::{CodeObject, Symbol};
pub use self::container::Container;
pub use self::metadata::KernelMetadata;
use crate::config::Sanitizer;
use crate::device::Device;
use crate::error::{Result, ensure, error};
use crate::handles::Handle;
use crate::launch::MAX_WORKGROUP_SIZE;
use crate::machine::Machine;
use crate::memory::{Backing, Kind, PAGE};

const MAX_IMAGE_BYTES: u64 = 1 << 30;

pub struct Module {
    image: Arc<Image>,
    kernels: FxHashMap<String, KernelMetadata>,
    symbols: FxHashMap<String, Symbol>,
    /// The offsets of the functions that are not kernels.
    subroutines: Vec<u64>,
    /// The kernels that have been decoded.
    functions: Mutex<FxHashMap<String, Handle>>,
}

impl Drop for Module {
    fn drop(&mut self) {
        for &handle in self.functions.get_mut().values() {
            let _ = self.image.machine.functions.remove(handle);
        }
    }
}

/// A module's memory, which stays until its last launch has ended.
struct Image {
    machine: &'static Machine,
    device: &'static Device,
    address: u64,
    /// The part that kernels cannot write.
    constant_bytes: usize,
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = self.machine.memory.free(self.address);
    }
}

pub struct Function {
    pub kernel: Kernel,
    pub metadata: KernelMetadata,
    image: Arc<Image>,
}

impl Function {
    /// The most work-items of a workgroup that both the kernel and the device allow.
    pub fn max_workgroup_size(&self) -> u32 {
        self.metadata.max_workgroup_size.min(MAX_WORKGROUP_SIZE)
    }

    pub fn device(&self) -> &'static Device {
        self.image.device
    }
}

impl Module {
    /// Loads the code object that suits the current device best.
    pub fn load(machine: &'static Machine, container: Container) -> Result<Self> {
        let device = machine.current()?;
        let files = container.code_objects()?;
        let objects = files.iter().map(|file| CodeObject::parse(file)).collect::<Result<Vec<_>>>()?;
        let suitable = objects.iter().filter(|object| object.runs_on(&device.config));
        let object = suitable.min_by_key(|object| object.is_generic()).ok_or_else(|| {
            let targets: Vec<_> = objects.iter().map(CodeObject::target).collect();
            error!(NoBinaryForGpu, "code for {} cannot run on {device}", targets.join(", "))
        })?;
        let release = machine.release;
        ensure!(
            !object.is_generic() || release.loads_generic_targets(),
            NoBinaryForGpu,
            "{release} does not know the target {}",
            object.target()
        );
        ensure!(
            object.version() < 6 || object.is_generic() || machine.sanitizer < Sanitizer::Strict,
            InvalidImage,
            "code object version 6 needs ROCm 6.3, so PJRT_ROCM_SANITIZE=strict allows it for generic targets only"
        );

        let kernels = object.kernels()?;
        let symbols: FxHashMap<_, _> = object.symbols().map(|symbol| (symbol.name.clone(), symbol)).collect();
        // Local functions may share a name, so they are not taken from the map.
        let is_kernel = |symbol: &Symbol| symbols.contains_key(&format!("{}.kd", symbol.name));
        let subroutines = object.symbols().filter(|symbol| symbol.is_function && !is_kernel(symbol));
        let mut subroutines: Vec<_> = subroutines.map(|symbol| symbol.offset).collect();
        subroutines.sort_unstable();
        subroutines.dedup();

        let (size, writable_from) = object.extent()?;
        let backing = Backing::poisoned(size, PAGE)?;
        // SAFETY: the block has this size, and nothing else knows of it yet.
        object.lay_out(unsafe { slice::from_raw_parts_mut(backing.start(), size as usize) })?;
        let address = machine.memory.pin(device, Kind::Image { writable_from }, backing, size)?;
        Ok(Self {
            image: Arc::new(Image { machine, device, address, constant_bytes: writable_from as usize }),
            kernels: kernels.into_iter().map(|kernel| (kernel.name.clone(), kernel)).collect(),
            symbols,
            subroutines,
            functions: Mutex::default(),
        })
    }

    pub fn device(&self) -> &'static Device {
        self.image.device
    }

    /// The handle of a kernel, which is decoded when it is first asked for.
    pub fn function(&self, name: &str) -> Result<Handle> {
        let mut functions = self.functions.lock();
        if let Some(&handle) = functions.get(name) {
            return Ok(handle);
        }
        let metadata = self.kernels.get(name).ok_or_else(|| error!(NotFound, "the module has no kernel `{name}`"))?;
        let function =
            Function { kernel: self.decode(metadata)?, metadata: metadata.clone(), image: self.image.clone() };
        Ok(*functions.entry(name.into()).or_insert(self.image.machine.functions.insert(function)))
    }

    /// The address and size of a variable.
    pub fn global(&self, name: &str) -> Result<(u64, u64)> {
        self.variable(name).map(|symbol| (self.image.address.wrapping_add(symbol.offset), symbol.size))
    }

    fn variable(&self, name: &str) -> Result<&Symbol> {
        let symbol = self.symbols.get(name).filter(|symbol| !symbol.is_function);
        symbol.ok_or_else(|| error!(NotFound, "the module has no variable `{name}`"))
    }

    fn decode(&self, metadata: &KernelMetadata) -> Result<Kernel> {
        let Image { machine, device, address, constant_bytes } = *self.image;
        let family =
            Family::of(device.config.product.processor).ok_or_else(|| error!(NotSupported, "{device} runs no code"))?;
        let descriptor = self.variable(&metadata.symbol)?.offset;
        // SAFETY: `self.image` keeps these bytes, at their host address, and nothing may write them.
        let bytes = unsafe { slice::from_raw_parts(address as *const u8, constant_bytes) };
        let image = isa::Image { address, bytes, functions: &self.subroutines };
        let check_waits = machine.sanitizer >= Sanitizer::Races;
        let kernel = device.with_disassembler(metadata.wave_size, |disassembler| {
            Kernel::decode(family, image, &metadata.name, descriptor, check_waits, &mut |code| {
                disassembler.decode(code)
            })
        })?;
        kernel.map_err(|why| error!(NotSupported, "on {device}, {why}").printed())
    }
}
