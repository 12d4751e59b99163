//! Running a program.
//!
//! One thread enqueues the work of every device, taking turns: each device goes on until it needs its peers or the
//! host. So no device waits for a thread that has failed, and a run that cannot go on is seen at once. Only when none can
//! go on does the thread wait for other processes. It is the caller's, unless the run is [pending](crate::pending).

mod arguments;
mod collective;
mod copies;
mod direct;
mod driver;
mod executor;
mod frame;
mod group;

use std::sync::Arc;

use handlers::UserData;
use smallvec::SmallVec;

use self::arguments::{Arguments, Claim};
use self::executor::{DeviceExecutor, Host};
pub(crate) use self::frame::Frame;
use crate::cluster::{Placement, Session};
use crate::contents::Contents;
use crate::error::require;
use crate::fence::Fence;
use crate::loaded::Pace;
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
    /// For the handlers of custom calls.
    pub user_data: Option<&'a Arc<UserData>>,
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

type PerDevice<T> = SmallVec<[T; 1]>;

impl Program {
    /// Starts a run, with a share for each device in the order of `replica * partitions + partition`. It waits for the
    /// devices only where the host must serve a channel.
    ///
    /// A run that is refused leaves its donated arguments whole. So does one that finds too little memory, unless it is
    /// behind another that is pending.
    pub fn run(self: &Arc<Self>, shares: &[Share], options: &RunOptions) -> Result<Vec<Outcome>> {
        hip::process::check()?;
        self.start(self.claim(shares, 0..self.executable().signature.devices(), options)?, None, options)
    }

    /// As [`Self::run`], on the devices of a cluster. The shares are those of this process, which may have none. Every
    /// process that has some must run the same programs in the same order, so those that meet are never pending.
    pub fn run_in(
        self: &Arc<Self>,
        placement: &Placement,
        shares: &[Share],
        options: &RunOptions,
    ) -> Result<Vec<Outcome>> {
        hip::process::check()?;
        let claims = self.claim(shares, placement.local_indices(), options);
        if !placement.is_linked() {
            return self.start(claims?, Some(placement), options);
        }
        let claims = claims.inspect_err(|why| placement.excuse(why))?;
        if let Some(failure) = wait_for_arguments(&claims) {
            placement.excuse(&failure);
            return Ok(self.fail(claims, &failure));
        }
        let frames = self.frames(arguments_of(&claims)).inspect_err(|why| placement.excuse(why))?;
        let session = match frames.iter().find_map(|frame| frame.inputs().check().err()) {
            Some(failure) => {
                placement.excuse(&failure);
                None
            }
            None => placement.begin(self.name())?,
        };
        self.enqueue_here(claims, frames, Some(placement), session, options)
    }

    /// `indices` are the places of the shares among all devices of the run.
    #[inline]
    fn claim<'a>(
        &self,
        shares: &[Share<'a>],
        indices: impl ExactSizeIterator<Item = usize>,
        options: &RunOptions,
    ) -> Result<PerDevice<Claim<'a>>> {
        let devices = indices.len();
        require!(shares.len() == devices, "{} runs on {devices} devices, not {}", self.name(), shares.len());
        let mut claims = PerDevice::with_capacity(devices);
        for ((position, share), index) in shares.iter().enumerate().zip(indices) {
            let is_new = shares[..position].iter().all(|earlier| earlier.device != share.device);
            require!(is_new, "{} is given {} twice", self.name(), share.device);
            claims.push(Claim::new(self, index, share, options.kept)?);
        }
        Ok(claims)
    }

    #[inline]
    fn frames<'a>(&self, shares: impl Iterator<Item = &'a Arguments>) -> Result<PerDevice<Frame>> {
        let mut frames = PerDevice::new();
        for arguments in shares {
            frames.push(Frame::new(self, arguments)?);
        }
        Ok(frames)
    }

    #[inline]
    fn start(
        self: &Arc<Self>,
        claims: PerDevice<Claim>,
        placement: Option<&Placement>,
        options: &RunOptions,
    ) -> Result<Vec<Outcome>> {
        let mut pace = Pace::Immediate;
        for claim in &claims {
            pace = pace.max(self.pace_on(&claim.arguments.device)?);
        }
        let has_arguments = contents_of(&claims).all(|contents| contents.is_enqueued());
        match pace {
            Pace::Immediate if has_arguments => {}
            Pace::Immediate | Pace::Waiting => return self.defer(claims, has_arguments, placement, options.user_data),
            Pace::CallsBack => {
                if let Some(failure) = wait_for_arguments(&claims) {
                    return Ok(self.fail(claims, &failure));
                }
            }
        }
        let frames = self.frames(arguments_of(&claims))?;
        self.enqueue_here(claims, frames, placement, None, options)
    }

    #[inline]
    fn enqueue_here(
        &self,
        mut claims: PerDevice<Claim>,
        frames: PerDevice<Frame>,
        placement: Option<&Placement>,
        session: Option<Session>,
        options: &RunOptions,
    ) -> Result<Vec<Outcome>> {
        for claim in &mut claims {
            claim.consume_donations();
        }
        let host = Host { channels: options.host, user_data: options.user_data.map(Arc::as_ref), go_on: &|| Ok(()) };
        let done = enqueue(&frames, placement, session, host)?;
        let mut outcomes = Vec::with_capacity(frames.len());
        for (frame, claim) in frames.into_iter().zip(&claims) {
            let device = &claim.arguments.device;
            let results = frame.into_results(&done).zip(&self.results);
            let results = results.map(|(filled, array)| Buffer::filled(device, Arc::clone(array), filled));
            outcomes.push(Outcome { results: results.collect(), done: done.clone().event(Urgency::Relaxed) });
        }
        Ok(outcomes)
    }

    /// Leaves the run to another thread. One that has to wait its turn takes no memory until then.
    fn defer(
        self: &Arc<Self>,
        claims: PerDevice<Claim>,
        has_arguments: bool,
        placement: Option<&Placement>,
        user_data: Option<&Arc<UserData>>,
    ) -> Result<Vec<Outcome>> {
        let line = claims[0].arguments.device.backlog().line();
        let is_next = has_arguments && line.is_idle();
        let frames = is_next.then(|| self.frames(arguments_of(&claims))).transpose()?;
        let producers = contents_of(&claims).filter_map(|contents| contents.producer()).collect();
        let shares: PerDevice<Arguments> = claims.into_iter().map(Claim::commit).collect();
        let devices = Vec::from_iter(shares.iter().map(|share| share.device.clone()));

        let program = Arc::clone(self);
        let placement = placement.cloned();
        let user_data = user_data.cloned();
        let work = move |go_on: &dyn Fn() -> Result<()>| {
            for argument in shares.iter().flat_map(|share| &share.list).filter(|it| !it.contents.is_enqueued()) {
                argument.contents.pin(&mut Fence::default())?;
            }
            let frames = frames.map_or_else(|| program.frames(shares.iter()), Ok)?;
            drop(shares);
            let host = Host { channels: None, user_data: user_data.as_deref(), go_on };
            let done = enqueue(&frames, placement.as_ref(), None, host)?;
            Ok((frames.into_iter().flat_map(|frame| frame.into_results(&done)).collect(), done))
        };
        let results = devices.iter().flat_map(|device| self.results.iter().map(move |array| (device, array.memory)));
        let mut calls = self.executable().variants.iter().flat_map(|variant| &variant.schedule.calls);
        let has_side_effects = calls.any(|call| call.has_side_effect);
        let (run, contents) = line.push(producers, devices.iter(), results, has_side_effects, Box::new(work));

        let done = run.done(Urgency::Relaxed);
        let mut contents = contents.into_iter();
        let outcome_of = |device: &Device| {
            let results = self.results.iter().zip(&mut contents);
            let results = results.map(|(array, contents)| Buffer::new(device, Arc::clone(array), contents));
            Outcome { results: results.collect(), done: done.clone() }
        };
        Ok(devices.iter().map(outcome_of).collect())
    }

    /// The results of an argument that has failed fail too.
    fn fail(&self, claims: PerDevice<Claim>, failure: &Error) -> Vec<Outcome> {
        let outcome_of = |claim: Claim| {
            let device = claim.commit().device;
            let results = self.results.iter().map(|array| {
                Buffer::new(&device, Arc::clone(array), Contents::failed(&device, array.memory, failure.clone()))
            });
            Outcome { results: results.collect(), done: Event::failed(failure.clone()) }
        };
        claims.into_iter().map(outcome_of).collect()
    }
}

#[inline]
fn arguments_of<'a>(claims: &'a [Claim]) -> impl Iterator<Item = &'a Arguments> {
    claims.iter().map(|claim| &claim.arguments)
}

fn contents_of<'a>(claims: &'a [Claim]) -> impl Iterator<Item = &'a Arc<Contents>> {
    claims.iter().flat_map(|claim| &claim.arguments.list).map(|argument| &argument.contents)
}

/// Waits until no argument is pending, and gives the failure of one whose run could not be enqueued.
fn wait_for_arguments(claims: &[Claim]) -> Option<Error> {
    contents_of(claims).find_map(|contents| contents.pin(&mut Fence::default()).err())
}

/// Enqueues a run that has its memory, and gives all the work that its results depend on.
#[inline]
fn enqueue(frames: &[Frame], placement: Option<&Placement>, mut session: Option<Session>, host: Host) -> Result<Fence> {
    let mut copier = PeerCopier::new(frames.iter().map(Frame::device));
    let mut executors = PerDevice::new();
    for (share, frame) in frames.iter().enumerate() {
        executors.push(DeviceExecutor::new(frame, share, host));
    }

    // The results of a failed argument fail too, whether or not that is known yet. Other processes that have not been
    // told of it learn of it at the first exchange.
    let is_doomed = session.is_none() && frames.iter().any(|frame| frame.inputs().check().is_err());
    let mut outcome =
        if is_doomed { Ok(()) } else { driver::drive(&mut executors, &mut copier, placement, session.as_mut()) };
    if let Some(session) = &mut session {
        outcome = session.conclude(outcome);
    }
    let mut done = copier.finish(outcome)?;
    session.map(Session::close).transpose()?;
    for frame in frames {
        done.extend(frame.inputs());
    }
    Ok(done)
}
