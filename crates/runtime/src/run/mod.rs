//! Running a program.
//!
//! The caller's thread enqueues the work of every device, taking turns: each device goes on until it needs its peers
//! or the host. So no device waits for a thread that has failed, and a run that cannot go on is seen at once.

mod collectives;
mod executor;
mod frame;

use executable::Step;
use smallvec::SmallVec;

use self::collectives::{Collectives, Member};
use self::executor::{DeviceExecutor, Pause};
use self::frame::Frame;
use crate::error::require;
use crate::transfer::PeerCopier;
use crate::watcher::Urgency;
use crate::{Buffer, Device, Error, Event, Program, Result};

/// One device's part in a run.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub device: &'a Device,
    pub arguments: &'a [&'a Buffer],
}

#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// The arguments that the caller keeps even if the program asks for their donation.
    pub kept: &'a [usize],
    pub host: Option<&'a dyn HostChannels>,
}

/// The frontend's end of sends and receives. Both run on the thread that started the run, with no lock held, so they
/// may block and may run other programs.
pub trait HostChannels {
    fn send(&self, share: usize, channel: i64, bytes: &[u8]) -> Result<()>;
    fn receive(&self, share: usize, channel: i64, into: &mut [u8]) -> Result<()>;
}

/// What one device makes of its share.
pub struct Outcome {
    pub results: Vec<Buffer>,
    pub done: Event,
}

impl Program {
    /// Enqueues a run, with a share for each device in the order of `replica * partitions + partition`. It waits for
    /// the devices only where the host must see a predicate or serve a channel.
    ///
    /// A run that is refused, or that finds too little memory, leaves its donated arguments whole.
    pub fn run(&self, shares: &[Share], options: &RunOptions) -> Result<Vec<Outcome>> {
        hip::process::check()?;
        let devices = self.executable().signature.devices();
        require!(shares.len() == devices, "{} runs on {devices} devices, not {}", self.name(), shares.len());
        let mut copier = PeerCopier::new(shares.iter().map(|share| share.device));
        let mut executors = SmallVec::<[DeviceExecutor; 1]>::with_capacity(devices);
        for (index, share) in shares.iter().enumerate() {
            let is_new = shares[..index].iter().all(|earlier| earlier.device != share.device);
            require!(is_new, "{} is given {} twice", self.name(), share.device);
            executors.push(DeviceExecutor::new(Frame::new(self, index, share, options.kept)?, options.host));
        }
        for executor in &mut executors {
            executor.frame.commit();
        }

        // The results of a failed argument fail too, whether or not that is known yet.
        let is_doomed = executors.iter().any(|executor| executor.frame.inputs().check().is_err());
        let outcome = if is_doomed { Ok(()) } else { drive(&mut executors, &mut copier) };
        let mut done = copier.finish(outcome)?;
        for executor in &executors {
            done.extend(executor.frame.inputs());
        }
        let outcome_of = |executor: DeviceExecutor| Outcome {
            results: executor.frame.into_results(&done),
            done: done.clone().event(Urgency::Relaxed),
        };
        Ok(executors.into_iter().map(outcome_of).collect())
    }
}

fn drive(executors: &mut [DeviceExecutor], collectives: &mut impl Collectives) -> Result<()> {
    executors.iter_mut().try_for_each(DeviceExecutor::start)?;
    loop {
        let mut progress = false;
        for executor in executors.iter_mut().filter(|executor| matches!(executor.pause(), Pause::Host { .. })) {
            executor.serve_host()?;
            progress = true;
        }
        if !progress && executors.iter().all(|executor| matches!(executor.pause(), Pause::End)) {
            return Ok(());
        }
        if !progress && !exchange(executors, collectives)? {
            let name = executors[0].frame.program().name();
            return Err(Error::InvalidArgument(format!(
                "the devices that run {name} have taken different paths, and some wait in a collective that the others \
                 do not reach; the predicate of a loop or branch around a collective must agree on its devices"
            )));
        }
    }
}

/// Performs an exchange whose members have all arrived, if there is one.
fn exchange(executors: &mut [DeviceExecutor], collectives: &mut impl Collectives) -> Result<bool> {
    for first in 0..executors.len() {
        let Pause::Peers(Step::Exchange { exchange, from, .. }) = executors[first].pause() else { continue };
        let member = |executor: &DeviceExecutor| match executor.pause() {
            Pause::Peers(Step::Exchange { exchange: own, from: source, to })
                if own == exchange && source.size == from.size =>
            {
                Some(Member { from: executor.frame.address(source), to: executor.frame.address(to) })
            }
            _ => None,
        };
        let mut members: Vec<_> = executors.iter().map(member).collect();
        collectives::keep_complete(exchange, &mut members);
        if members.iter().any(Option::is_some) {
            collectives.exchange(exchange, from.size, &members)?;
            for (executor, _) in executors.iter_mut().zip(&members).filter(|(_, member)| member.is_some()) {
                executor.advance()?;
            }
            return Ok(true);
        }
    }
    Ok(false)
}
