//! Times the best candidates of a program's costly kernels, and adds the winners to the tuning table.

use std::time::Duration;

use executable::{Executable, Source, Variant};
use target::DeviceTarget;

use crate::dump::Dump;
use crate::stages::prepare;
use crate::targets::describe;
use crate::{Error, Request, Result, on_big_stack, quietly, table};

const RIVALS: usize = 12;
/// A rival must take less than this share of the time of the estimate's choice. A smaller gain may be noise.
const WINNING_SHARE: f64 = 0.98;

/// Times executables that have the same parameters on one device, or says why it cannot.
pub type Timer<'a> = &'a (dyn Fn(Vec<Executable>) -> std::result::Result<Vec<Duration>, String> + Sync);

/// For the kernels that the table lacks. A later compile for this GPU uses the winners.
pub fn autotune(source: &Source, device: &DeviceTarget, is_mixed: bool, request: &Request, time: Timer) -> Result<()> {
    let options = compiler::Options { rivals: RIVALS, ..request.compiler_options(is_mixed)? };
    let target = &describe(device)?;
    on_big_stack(|| {
        // The compile that follows logs all that there is to say of the program.
        let plan = quietly(|| Ok::<_, Error>(prepare(source, &options, &mut Dump::Off)?.plan(target)?))?;
        for trial in compiler::trials(&plan, target) {
            let trial = trial?;
            let times = match time(build(&trial, device)?) {
                Ok(times) => times,
                Err(why) => {
                    tracing::warn!("`{}` was not tuned: {why}", trial.rivals[0].0);
                    continue;
                }
            };
            let fastest = (0..times.len()).min_by_key(|&rival| times[rival]).unwrap_or(0);
            let winner = if times[fastest] < times[0].mul_f64(WINNING_SHARE) { fastest } else { 0 };
            let config = &trial.rivals[winner].0;
            tracing::info!(config, time = ?times[winner], untuned = ?times[0], "tuned");
            table::record(&compiler::gpu_key(target), &trial.problem, config)?;
        }
        Ok(())
    })
}

/// The code generator has a pool of threads, which one rival's few kernels would not fill.
fn build(trial: &compiler::Trial, device: &DeviceTarget) -> Result<Vec<Executable>> {
    let target = &device.id.to_string();
    let built: Vec<_> = std::thread::scope(|scope| {
        let kernels = trial.rivals.iter().map(|(_, lowered)| &lowered.kernels);
        let running = Vec::from_iter(kernels.map(|kernels| scope.spawn(move || llvm::build(kernels, target))));
        running.into_iter().map(|thread| Ok(thread.join().map_err(Error::from_panic)??)).collect()
    });
    let executable = |((_, lowered), code_object): (&(String, compiler::Lowered), Result<_>)| {
        let variant = Variant { target: target.clone(), code_object: code_object?, schedule: lowered.schedule.clone() };
        Ok(Executable {
            signature: trial.signature.clone(),
            variants: vec![variant],
            source: None,
            options: Vec::new(),
        })
    };
    trial.rivals.iter().zip(built).map(executable).collect()
}
