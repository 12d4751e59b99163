//! Running a program.
//!
//! The caller's thread enqueues the work of every device, taking turns: each device goes on until it needs its peers
//! or the host. So no device waits for a thread that has failed, and a run that cannot go on is seen at once. Only
//! when none can go on does the thread wait for other processes.

mod collective;
mod copies;
mod direct;
mod driver;
mod executor;
mod frame;
mod group;

use smallvec::SmallVec;

use self::executor::DeviceExecutor;
use self::frame::Frame;
use crate::cluster::{Placement, Session};
use crate::error::require;
use crate::transfer::PeerCopier;
use crate::watcher::Urgency;
use crate::{Buffer, Device, Event, Program, Result};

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
        let executors = self.prepare(shares, 0..self.executable().signature.devices(), options)?;
        complete(executors, None, None)
    }

    /// As [`Self::run`], on the devices of a cluster. The shares are those of this process, which may have none. Every
    /// process that has some must run the same programs in the same order.
    pub fn run_in(&self, placement: &Placement, shares: &[Share], options: &RunOptions) -> Result<Vec<Outcome>> {
        hip::process::check()?;
        let executors = self.prepare(shares, placement.local_indices(), options);
        let failure = match &executors {
            Ok(executors) => executors.iter().find_map(|executor| executor.frame.inputs().check().err()),
            Err(refusal) => Some(refusal.clone()),
        };
        if let Some(failure) = failure {
            placement.excuse(&failure);
            return complete(executors?, Some(placement), None);
        }
        complete(executors?, Some(placement), placement.begin(self.name())?)
    }

    /// `indices` are the places of the shares among all devices of the run.
    fn prepare<'a>(
        &'a self,
        shares: &[Share<'a>],
        indices: impl ExactSizeIterator<Item = usize>,
        options: &RunOptions<'a>,
    ) -> Result<Executors<'a>> {
        let devices = indices.len();
        require!(shares.len() == devices, "{} runs on {devices} devices, not {}", self.name(), shares.len());
        let mut executors = Executors::with_capacity(devices);
        for ((position, share), index) in shares.iter().enumerate().zip(indices) {
            let is_new = shares[..position].iter().all(|earlier| earlier.device != share.device);
            require!(is_new, "{} is given {} twice", self.name(), share.device);
            executors.push(DeviceExecutor::new(Frame::new(self, index, share, options.kept)?, position, options.host));
        }
        Ok(executors)
    }
}

type Executors<'a> = SmallVec<[DeviceExecutor<'a>; 1]>;

/// Enqueues a run that has been prepared.
fn complete(
    mut executors: Executors,
    placement: Option<&Placement>,
    mut session: Option<Session>,
) -> Result<Vec<Outcome>> {
    let mut copier = PeerCopier::new(executors.iter().map(|executor| executor.frame.device));
    for executor in &mut executors {
        executor.frame.commit();
    }

    // The results of a failed argument fail too, whether or not that is known yet. Other processes that have not been
    // told of it learn of it at the first exchange.
    let is_doomed = session.is_none() && executors.iter().any(|executor| executor.frame.inputs().check().is_err());
    let mut outcome =
        if is_doomed { Ok(()) } else { driver::drive(&mut executors, &mut copier, placement, session.as_mut()) };
    if let Some(session) = &mut session {
        outcome = session.conclude(outcome);
    }
    let mut done = copier.finish(outcome)?;
    session.map(Session::close).transpose()?;
    for executor in &executors {
        done.extend(executor.frame.inputs());
    }
    let outcome_of = |executor: DeviceExecutor| Outcome {
        results: executor.frame.into_results(&done),
        done: done.clone().event(Urgency::Relaxed),
    };
    Ok(executors.into_iter().map(outcome_of).collect())
}
