//! Modules and launches.

use std::slice;

use super::{Out, Text, export};
use crate::error::{Result, ensure, error};
use crate::handles::Handle;
use crate::launch::Launch;
use crate::machine::machine;
use crate::module::{Container, KernelMetadata, Module};

/// The keys of a launch's `extra` list.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;
const END: usize = 3;

fn load(container: Container) -> Result<Handle> {
    let machine = machine()?;
    Ok(machine.modules.insert(Module::load(machine, container)?))
}

fn load_data(image: u64) -> Result<Handle> {
    ensure!(image != 0, InvalidValue, "the image is null");
    load(Container::Address(image))
}

/// # Safety
/// As for [`gather`].
pub unsafe fn launch(
    function: Handle,
    [grid, workgroup]: [[u32; 3]; 2],
    dynamic_lds_bytes: u32,
    stream: Handle,
    parameters: *const *const u8,
    extra: *const usize,
) -> Result<()> {
    let machine = machine()?;
    let function = machine.functions.get(function)?;
    // SAFETY: the caller's promise.
    let arguments = unsafe { gather(&function.metadata, parameters, extra) }?;
    Launch { function, grid, workgroup, dynamic_lds_bytes, arguments }.submit(machine, &machine.stream(stream)?)
}

/// The argument segment, from whichever of the two forms the caller used.
///
/// # Safety
/// `parameters` and `extra` must be null or as `hipModuleLaunchKernel` defines them.
unsafe fn gather(kernel: &KernelMetadata, parameters: *const *const u8, extra: *const usize) -> Result<Vec<u8>> {
    let name = &kernel.name;
    let needed = kernel.explicit_bytes();
    let mut segment = vec![0; kernel.argument_bytes as usize];
    if !extra.is_null() {
        ensure!(parameters.is_null(), InvalidValue, "`{name}` was given both kernelParams and extra");
        // SAFETY: the caller's promise.
        let buffer = unsafe { packed_arguments(extra) }?;
        let given = buffer.len();
        ensure!(given >= needed, InvalidValue, "`{name}` takes {needed} bytes of arguments, and was given {given}");
        let shared = given.min(segment.len());
        segment[..shared].copy_from_slice(&buffer[..shared]);
        return Ok(segment);
    }
    for (index, argument) in kernel.explicit_arguments().enumerate() {
        ensure!(!parameters.is_null(), InvalidValue, "`{name}` was given no arguments");
        // SAFETY: there is a pointer for each argument.
        let value = unsafe { parameters.add(index).read() };
        ensure!(!value.is_null(), InvalidValue, "the pointer to argument {index} of `{name}` is null");
        // SAFETY: it points to a value of the argument's size.
        segment[argument.range()].copy_from_slice(unsafe { slice::from_raw_parts(value, argument.range().len()) });
    }
    Ok(segment)
}

/// # Safety
/// `extra` must be a list of keys and values that ends in [`END`].
unsafe fn packed_arguments<'a>(extra: *const usize) -> Result<&'a [u8]> {
    // SAFETY: each word is read only once the key before it has promised it, and the values are as their keys say.
    unsafe {
        let word = |index| extra.add(index).read();
        // HIP takes the keys in this order only.
        let is_well_formed = word(0) == BUFFER_POINTER && word(2) == BUFFER_SIZE && word(3) != 0 && word(4) == END;
        ensure!(is_well_formed, InvalidValue, "extra must be BUFFER_POINTER, a pointer, BUFFER_SIZE, a pointer, END");
        match (word(1), (word(3) as *const usize).read()) {
            (0, _) | (_, 0) => Ok(&[]),
            (buffer, size) => Ok(slice::from_raw_parts(buffer as *const u8, size.min(1 << 20))),
        }
    }
}

export! {
    fn hipModuleLoad(module: Out<Handle>, path: Text) {
        let path = path.get()?;
        let file = std::fs::read(path).map_err(|why| error!(FileNotFound, "{path}: {why}"))?;
        module.create(|| load(Container::File(&file)))
    }

    fn hipModuleLoadData(module: Out<Handle>, image: u64) {
        module.create(|| load_data(image))
    }

    /// HIP ignores the options too.
    fn hipModuleLoadDataEx(module: Out<Handle>, image: u64, _count: u32, _options: usize, _values: usize) {
        module.create(|| load_data(image))
    }

    fn hipModuleUnload(module: Handle) {
        machine()?.modules.remove(module).map(drop)
    }

    fn hipModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) {
        function.set(machine()?.modules.get(module)?.function(name.get()?)?)
    }

    fn hipModuleGetGlobal(pointer: Out<u64>, bytes: Out<u64>, module: Handle, name: Text) {
        let (address, size) = machine()?.modules.get(module)?.global(name.get()?)?;
        pointer.set_if_wanted(address);
        bytes.set_if_wanted(size);
        Ok(())
    }

    fn hipFuncGetAttribute(value: Out<u32>, attribute: u32, function: Handle) {
        let function = machine()?.functions.get(function)?;
        value.set(match attribute {
            0 => function.max_workgroup_size(),
            1 => function.kernel.static_lds_bytes(),
            3 => function.kernel.scratch_bytes(),
            4 => function.metadata.vector_registers,
            _ => return Err(error!(InvalidValue, "function attribute {attribute} is not simulated")),
        })
    }

    fn hipModuleLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        dynamic_lds_bytes: u32,
        stream: Handle,
        parameters: *const *const u8,
        extra: *const usize,
    ) {
        let shape = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
        // SAFETY: HIP's contract.
        unsafe { launch(function, shape, dynamic_lds_bytes, stream, parameters, extra) }
    }
}
