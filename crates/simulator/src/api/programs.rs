//! What clang's code for a `.hip` file calls: kernels and variables that are known by an address in the host program.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use super::modules::launch;
use super::transfers::copy;
use super::{Out, Text, export};
use crate::error::{Result, ensure, error};
use crate::handles::Handle;
use crate::machine::machine;
use crate::module::{Container, Module};

/// The address of an offload bundle in the program.
type Bundle = u64;

#[repr(C)]
struct FatBinary {
    magic: u32,
    version: u32,
    bundle: Bundle,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Dim3([u32; 3]);

/// The bundle and the name behind each address.
static SYMBOLS: Mutex<BTreeMap<usize, (Bundle, String)>> = Mutex::new(BTreeMap::new());

/// A bundle is loaded on a device when it is first used there.
static MODULES: Mutex<BTreeMap<(Bundle, usize), Arc<Module>>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The contents of each `<<<...>>>` whose call has not been made yet.
    static CONFIGURATIONS: RefCell<Vec<(Dim3, Dim3, usize, Handle)>> = const { RefCell::new(Vec::new()) };
}

fn register(bundle: Bundle, address: usize, name: &Text) -> Result<()> {
    SYMBOLS.lock().insert(address, (bundle, name.get()?.into()));
    Ok(())
}

/// A symbol's module on the current device, and its name.
fn resolve(address: usize) -> Result<(Arc<Module>, String)> {
    let symbol = SYMBOLS.lock().get(&address).cloned();
    let (bundle, name) = symbol.ok_or_else(|| error!(InvalidSymbol, "{address:#x} is no kernel or device variable"))?;
    let machine = machine()?;
    let module = match MODULES.lock().entry((bundle, machine.current()?.ordinal)) {
        Entry::Occupied(loaded) => loaded.get().clone(),
        Entry::Vacant(place) => place.insert(Module::load(machine, Container::Address(bundle))?.into()).clone(),
    };
    Ok((module, name))
}

/// The device address of a part of a variable.
fn variable(symbol: usize, offset: u64, size: u64) -> Result<u64> {
    let (module, name) = resolve(symbol)?;
    let (address, whole) = module.global(&name)?;
    ensure!(offset.saturating_add(size) <= whole, InvalidValue, "the range is out of bounds of `{name}`");
    Ok(address + offset)
}

#[unsafe(no_mangle)]
extern "C" fn __hipRegisterFatBinary(binary: Option<&FatBinary>) -> Bundle {
    binary.filter(|binary| binary.magic == u32::from_be_bytes(*b"HIPF") && binary.version == 1).map_or(0, |b| b.bundle)
}

export! {
    fn __hipUnregisterFatBinary(bundle: Bundle) {
        SYMBOLS.lock().retain(|_, (owner, _)| *owner != bundle);
        MODULES.lock().retain(|(owner, _), _| *owner != bundle);
        Ok(())
    }

    /// The parameters after these say nothing that the code object does not.
    fn __hipRegisterFunction(bundle: Bundle, stub: usize, _device_function: usize, name: Text) {
        register(bundle, stub, &name)
    }

    /// Likewise.
    fn __hipRegisterVar(bundle: Bundle, shadow: usize, _host_name: usize, name: Text) {
        register(bundle, shadow, &name)
    }

    fn __hipPushCallConfiguration(grid: Dim3, block: Dim3, lds_bytes: usize, stream: Handle) {
        CONFIGURATIONS.with_borrow_mut(|stack| stack.push((grid, block, lds_bytes, stream)));
        Ok(())
    }

    fn __hipPopCallConfiguration(grid: Out<Dim3>, block: Out<Dim3>, lds_bytes: Out<usize>, stream: Out<Handle>) {
        let top = CONFIGURATIONS.with_borrow_mut(Vec::pop);
        let top = top.ok_or_else(|| error!(InvalidConfiguration, "no launch has been configured"))?;
        grid.set(top.0).and(block.set(top.1)).and(lds_bytes.set(top.2)).and(stream.set(top.3))
    }

    fn hipLaunchKernel(
        stub: usize,
        grid: Dim3,
        block: Dim3,
        parameters: *const *const u8,
        lds_bytes: usize,
        stream: Handle,
    ) {
        let (module, name) = resolve(stub)?;
        let function = module.function(&name)?;
        let lds_bytes = lds_bytes.try_into().unwrap_or(u32::MAX);
        // SAFETY: HIP's contract.
        unsafe { launch(function, [grid.0, block.0], lds_bytes, stream, parameters, std::ptr::null()) }
    }

    /// On AMD's GPUs a kernel may take all of the LDS without asking, and has no cache to trade it for.
    fn hipFuncSetAttribute(stub: usize, attribute: u32, value: i32) {
        const MAX_DYNAMIC_LDS: u32 = 8;
        const PREFERRED_CARVEOUT: u32 = 9;
        resolve(stub)?;
        let is_valid = match attribute {
            MAX_DYNAMIC_LDS => value >= 0,
            PREFERRED_CARVEOUT => (-1..=100).contains(&value),
            _ => false,
        };
        ensure!(is_valid, InvalidValue, "function attribute {attribute} cannot be {value}");
        Ok(())
    }

    fn hipGetSymbolAddress(address: Out<u64>, symbol: usize) {
        address.set(variable(symbol, 0, 0)?)
    }

    fn hipMemcpyToSymbol(symbol: usize, from: u64, size: u64, offset: u64, kind: u32) {
        // SAFETY: HIP's contract.
        unsafe { copy(variable(symbol, offset, size)?, from, size, kind, None) }
    }

    fn hipMemcpyFromSymbol(to: u64, symbol: usize, size: u64, offset: u64, kind: u32) {
        // SAFETY: HIP's contract.
        unsafe { copy(to, variable(symbol, offset, size)?, size, kind, None) }
    }
}
