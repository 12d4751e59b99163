//! Checks a launch against the device's limits, completes its arguments and runs it.

use std::sync::Arc;

use isa::{Dispatch, FaultKind};

use crate::config::Sanitizer;
use crate::error::{Error, Result, Status, ensure};
use crate::machine::Machine;
use crate::memory::{DeviceView, Memory};
use crate::module::Function;
use crate::process;
use crate::stream::Stream;

pub const MAX_WORKGROUP_SIZE: u32 = 1024;
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_ARGUMENT_BYTES: usize = 4096;

pub struct Launch {
    pub function: Arc<Function>,
    /// In workgroups.
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub dynamic_lds_bytes: u32,
    /// The whole argument segment, with the explicit arguments filled in.
    pub arguments: Vec<u8>,
}

impl Launch {
    pub fn submit(mut self, machine: &'static Machine, stream: &Arc<Stream>) -> Result<()> {
        let name = &self.function.metadata.name;
        let device = self.function.device();
        let current = machine.current()?;
        let owner = stream.device;
        ensure!(owner == device, InvalidHandle, "`{name}` is loaded on {device}, but the stream is of {owner}");
        ensure!(current == device, InvalidDevice, "`{name}` is loaded on {device}, but {current} is current");
        self.check_shape()?;
        self.check_resources()?;
        self.check_pointers(&machine.memory)?;
        self.fill_hidden_arguments();
        device.counters().launches += 1;
        stream.submit(move || self.run(machine));
        Ok(())
    }

    fn check_shape(&self) -> Result<()> {
        let Self { grid, workgroup, .. } = self;
        let metadata = &self.function.metadata;
        let name = &metadata.name;
        let volume = |sizes: &[u32; 3]| sizes.iter().map(|&size| u128::from(size)).product::<u128>();
        let groups = volume(grid);
        let threads = volume(workgroup);
        ensure!(groups > 0 && threads > 0, InvalidValue, "the launch of `{name}` is empty: {grid:?} of {workgroup:?}");
        let most = self.function.max_workgroup_size();
        ensure!(threads <= most.into(), InvalidValue, "`{name}` allows {most} work-items a workgroup, not {threads}");
        if let Some(required) = metadata.required_workgroup.filter(|required| required != &[0; 3]) {
            ensure!(
                required == *workgroup,
                InvalidValue,
                "`{name}` needs workgroups of {required:?}, not {workgroup:?}"
            );
        }
        let fits = grid.iter().zip(MAX_GRID).all(|(&size, most)| size <= most);
        ensure!(fits, InvalidConfiguration, "the grid {grid:?} of `{name}` exceeds {MAX_GRID:?}");
        let items = groups * threads;
        ensure!(items < 1 << 32, InvalidConfiguration, "`{name}` is launched on {items} work-items, 2^32 or more");
        Ok(())
    }

    fn check_resources(&self) -> Result<()> {
        let Function { kernel, metadata, .. } = &*self.function;
        let device = self.function.device();
        let name = &metadata.name;
        let lds = u64::from(kernel.static_lds_bytes()) + u64::from(self.dynamic_lds_bytes);
        let most = device.config.product.lds_bytes();
        ensure!(lds <= most.into(), InvalidValue, "`{name}` needs {lds} bytes of LDS, and {device} allows {most}");
        let bytes = metadata.explicit_bytes();
        ensure!(bytes <= MAX_ARGUMENT_BYTES, InvalidValue, "`{name}` has {bytes} bytes of arguments, more than 4 KiB");
        Ok(())
    }

    /// Refuses memory of another device. Any other bad pointer is a fault only if the kernel uses it.
    fn check_pointers(&self, memory: &Memory) -> Result<()> {
        let metadata = &self.function.metadata;
        let device = self.function.device();
        for (index, argument) in metadata.explicit_arguments().enumerate() {
            if argument.kind == "global_buffer"
                && let Ok(address) = self.arguments[argument.range()].try_into().map(u64::from_le_bytes)
                && let Ok(Some(allocation)) = memory.find(address)
                && let Some(owner) = allocation.owner()
            {
                let name = &metadata.name;
                ensure!(device.reaches(owner), InvalidValue, "argument {index} of `{name}` on {device} is on {owner}");
            }
        }
        Ok(())
    }

    /// The rest are zero: offsets, remainders, and the buffers of services such as `printf`.
    fn fill_hidden_arguments(&mut self) {
        let dimensions = (1..3).rfind(|&axis| self.grid[axis] > 1 || self.workgroup[axis] > 1).unwrap_or(0) + 1;
        for argument in &self.function.metadata.arguments {
            let Some(kind) = argument.kind.strip_prefix("hidden_") else { continue };
            let value = match kind {
                "block_count_x" => self.grid[0],
                "block_count_y" => self.grid[1],
                "block_count_z" => self.grid[2],
                "group_size_x" => self.workgroup[0],
                "group_size_y" => self.workgroup[1],
                "group_size_z" => self.workgroup[2],
                "grid_dims" => dimensions as u32,
                "dynamic_lds_size" => self.dynamic_lds_bytes,
                _ => 0,
            };
            let bytes = value.to_le_bytes().into_iter().chain(std::iter::repeat(0));
            for (place, byte) in self.arguments[argument.range()].iter_mut().zip(bytes) {
                *place = byte;
            }
        }
    }

    fn run(self, machine: &Machine) -> Result<()> {
        let kernel = &self.function.kernel;
        let device = self.function.device();
        let dispatch = Dispatch {
            grid: self.grid,
            workgroup: self.workgroup,
            arguments: &self.arguments,
            dynamic_lds_bytes: self.dynamic_lds_bytes,
            memory: &DeviceView::new(&machine.memory, device),
            check_races: machine.sanitizer >= Sanitizer::Races,
            order: machine.order,
            cancel: &process::EXITING,
        };
        let done = kernel.run(&dispatch).map_err(|fault| {
            let error = |status| Error { status, message: format!("on {device}, {fault}") };
            match fault.kind {
                FaultKind::Cancelled => error(Status::Deinitialized),
                FaultKind::OutOfBounds | FaultKind::UseAfterFree | FaultKind::IllegalAccess => {
                    error(Status::IllegalAddress).printed()
                }
                _ => error(Status::LaunchFailure).printed(),
            }
        })?;
        let mut counters = device.counters();
        counters.global_bytes_read += done.global_bytes_read;
        counters.global_bytes_written += done.global_bytes_written;
        counters.peer_bytes_received += done.peer_bytes_read;
        counters.matrix_instructions += done.matrix_instructions;
        counters.instructions += done.instructions;
        counters.lds_bank_conflicts += done.lds_bank_conflicts;
        counters.max_scratch_bytes = counters.max_scratch_bytes.max(kernel.scratch_bytes().into());
        Ok(())
    }
}
