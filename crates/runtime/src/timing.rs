//! How long programs take on a device, with zeros for their arguments.

use std::sync::Arc;
use std::time::{Duration, Instant};

use executable::Executable;

use crate::{Buffer, Device, HostArray, Program, Result, RunOptions, Runtime, Share};

/// Runs are queued one after another for about this long, so that the one wait at their end counts for little.
const BATCH_TIME: Duration = Duration::from_millis(3);
const MAX_BATCH: u32 = 200;
/// The programs take turns, so that a change of the GPU's clock reaches them all.
const ROUNDS: usize = 3;

/// The least time that one run of each took. All have the same parameters, and are for one device.
pub fn time(runtime: &Runtime, device: &Device, executables: Vec<Executable>) -> Result<Vec<Duration>> {
    let load = |executable| Program::load(runtime, Arc::new(executable), std::slice::from_ref(device), None);
    let programs = executables.into_iter().map(load).collect::<Result<Vec<_>>>()?;
    let parameters = programs.iter().take(1).flat_map(|program| &program.executable().signature.parameters);
    let zeros = parameters.map(|parameter| {
        let bytes = vec![0; parameter.array.ty.bytes() as usize];
        Buffer::upload(device, parameter.array.clone(), HostArray { bytes: &bytes, strides: None })
    });
    let buffers = zeros.collect::<Result<Vec<_>>>()?;
    let arguments = Vec::from_iter(&buffers);
    let batch = |program: &Arc<Program>, count: u32| -> Result<Duration> {
        let start = Instant::now();
        let mut last = None;
        for _ in 0..count {
            let outcomes = program.run(&[Share { device, arguments: &arguments }], &RunOptions::default())?;
            last = outcomes.into_iter().next().map(|outcome| outcome.done);
        }
        last.map_or(Ok(()), |done| done.wait())?;
        Ok(start.elapsed() / count)
    };
    let mut least = programs.iter().map(|program| batch(program, 1)).collect::<Result<Vec<_>>>()?;
    for _ in 0..ROUNDS {
        let quickest = least.iter().min().copied().unwrap_or(BATCH_TIME);
        let count = (BATCH_TIME.div_duration_f64(quickest) as u32).clamp(1, MAX_BATCH);
        for (program, least) in programs.iter().zip(&mut least) {
            *least = batch(program, count)?.min(*least);
        }
    }
    Ok(least)
}
