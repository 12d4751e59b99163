//! Choosing a link's transport. Every decision is made from what all the processes have said, so all make the same.

use serde::{Deserialize, Serialize};

use super::link::Link;
use super::rccl::Rccl;
use super::settings::{TRANSPORT, TransportKind};
use super::transport::{Header, Transport};
use super::ucx::{self, Ucx};
use super::wait::Wait;
use crate::{Error, Result};

/// What a process has to offer, or why it has nothing.
type Vote = std::result::Result<Vec<u8>, String>;

#[derive(Serialize, Deserialize)]
struct Opening {
    forced: Option<TransportKind>,
    /// From the first process, RCCL's ID for the link.
    rccl: Vote,
}

pub fn choose(link: &Link) -> Result<Box<dyn Transport>> {
    let shared = link.shared();
    let own = shared.coordinator.process();
    let library = match shared.settings.forced {
        Some(TransportKind::Ucx) => Err(Error::Unfit(format!("{TRANSPORT} is ucx"))),
        _ => transport::rccl::Rccl::load(shared.hip).map_err(Error::from),
    };
    let unique = library.clone().and_then(|library| match own == link.processes()[0] {
        true => Ok(library.unique_id()?.to_vec()),
        false => Ok(Vec::new()),
    });
    let opening = Opening { forced: shared.settings.forced, rccl: vote(own, unique) };
    let openings: Vec<Opening> = gather(link, "opening", &opening)?;
    let forced = agree_on_setting(link, &openings)?;

    let no_rccl = match openings.into_iter().map(|opening| opening.rccl).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(unique) => {
            let library = library?;
            match try_rccl(link, library, &unique[0])? {
                Ok(rccl) => {
                    tracing::info!("{link} use RCCL, from {}", library.path().display());
                    return Ok(Box::new(rccl));
                }
                Err(why) => why,
            }
        }
        Err(why) => why,
    };
    if forced == Some(TransportKind::Rccl) {
        return Err(Error::Unfit(format!("{TRANSPORT} is rccl, and {link} cannot use RCCL: {no_rccl}")));
    }

    let worker = shared.worker.get_or_init(ucx::start_worker).as_ref().map_err(Error::clone);
    let addresses: Vec<Vote> = gather(link, "ucx", &vote(own, worker.clone().map(|worker| worker.address().to_vec())))?;
    let addresses = addresses.into_iter().collect::<std::result::Result<Vec<_>, _>>().map_err(|no_ucx| {
        Error::Unfit(format!(
            "{link} have no way to exchange arrays. Install RCCL, which is part of ROCm, or UCX (Debian and Ubuntu: \
             libucx0; conda-forge: ucx) on every host. RCCL: {no_rccl}. UCX: {no_ucx}"
        ))
    })?;
    if forced.is_some() || shared.hip.is_simulator() && std::env::var_os("PJRT_ROCM_RCCL_LIBRARY").is_none() {
        tracing::info!("{link} use UCX");
    } else {
        tracing::warn!("{link} use UCX, through host memory, since they cannot use RCCL: {no_rccl}");
    }
    Ok(Box::new(Ucx::connect(link, worker?, &addresses)?))
}

fn vote(process: u32, outcome: Result<Vec<u8>>) -> Vote {
    outcome.map_err(|why| format!("in process {process}, {why}"))
}

fn gather<T: serde::de::DeserializeOwned>(link: &Link, topic: &str, own: &impl Serialize) -> Result<Vec<T>> {
    link.shared().coordinator.gather(&link.key(topic), link.processes(), own, &format!("run a program on {link}"))
}

/// The transport that any process is told to use.
fn agree_on_setting(link: &Link, openings: &[Opening]) -> Result<Option<TransportKind>> {
    let asks_for =
        |kind| openings.iter().position(|opening| opening.forced == Some(kind)).map(|at| link.processes()[at]);
    match (asks_for(TransportKind::Rccl), asks_for(TransportKind::Ucx)) {
        (Some(one), Some(other)) => {
            Err(Error::Unfit(format!("{TRANSPORT} is rccl in process {one}, and ucx in process {other}")))
        }
        _ => Ok(openings.iter().find_map(|opening| opening.forced)),
    }
}

/// RCCL starts happily on GPUs that it has no kernels for, so it must show that it can move bytes. The inner error says
/// why it cannot.
fn try_rccl(
    link: &Link,
    library: &'static transport::rccl::Rccl,
    unique: &[u8],
) -> Result<std::result::Result<Rccl, String>> {
    let coordinator = &link.shared().coordinator;
    let own = coordinator.process();
    let alarm = link.key("no-rccl");
    let rccl = Rccl::new(link, library);
    let tried = rccl.as_ref().map_err(Error::clone).and_then(|rccl| {
        let wait = &mut Wait::new(link, "a trial of RCCL", alarm.clone());
        let sample = |process: u32| -> Header { std::array::from_fn(|place| super::hash(&(process, place)) as u8) };
        rccl.connect(link, link.ids(), unique, wait)?;
        let mut announcement = rccl.announce(link, 0, &sample(own), wait)?;
        wait.until(|| announcement.poll())?;
        match announcement.headers().into_iter().eq(link.processes().iter().map(|&process| sample(process))) {
            true => Ok(Vec::new()),
            false => Err(Error::Unfit("its all-gather gave wrong bytes".into())),
        }
    });
    let own_vote = vote(own, tried);
    // The others may be waiting for this process inside RCCL.
    let told = own_vote.as_ref().err().map_or(Ok(true), |why| coordinator.put(&alarm, why.as_bytes()));
    let votes = told.and_then(|_| gather::<Vote>(link, "trial", &own_vote));
    if votes.as_ref().is_ok_and(|votes| votes.iter().all(Vote::is_ok)) {
        return rccl.map(Ok);
    }
    if let Ok(rccl) = &rccl {
        rccl.abort();
    }
    votes?;
    let first_cause = coordinator.get(&alarm, std::time::Duration::ZERO)?.unwrap_or_default();
    Ok(Err(String::from_utf8_lossy(&first_cause).into()))
}
