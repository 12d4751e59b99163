//! A program's runs on the devices of a cluster.

use std::sync::Arc;

use executable::{Exchange, Executable, Step};

use super::link::Link;
use super::session::{Intent, Session, excuse};
use super::{Cluster, GlobalDevice};
use crate::{Error, Result};

/// The devices that a program runs on.
#[derive(Clone)]
pub struct Placement {
    ids: Vec<u32>,
    /// The positions of those of this process.
    local: Vec<usize>,
    /// Present if this process takes part, and the program moves bytes between any two.
    link: Option<Arc<Link>>,
    identity: u64,
}

impl Placement {
    pub(crate) fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// Whether its runs meet those of other processes.
    pub(crate) fn is_linked(&self) -> bool {
        self.link.is_some()
    }

    pub(crate) fn local_indices(&self) -> impl ExactSizeIterator<Item = usize> {
        self.local.iter().copied()
    }

    pub(crate) fn begin<'a>(&'a self, name: &'a str) -> Result<Option<Session<'a>>> {
        let intent = || Intent { identity: Some(self.identity), text: name.into() };
        self.link.as_ref().map(|link| Session::open(link, &self.ids, name, &intent())).transpose()
    }

    /// Tells the other processes, in place of a run, why this one cannot take part.
    pub(crate) fn excuse(&self, why: &Error) {
        if let Some(link) = &self.link {
            excuse(link, why);
        }
    }
}

impl Cluster {
    /// `ids` are by replica and then by partition.
    pub fn place(&self, executable: &Executable, ids: &[u32]) -> Result<Placement> {
        let devices = ids.iter().map(|&id| self.device(id)).collect::<Result<Vec<_>>>()?;
        let local = Vec::from_iter((0..ids.len()).filter(|&index| devices[index].local.is_some()));
        let crosses =
            |step: &Step| matches!(step, Step::Exchange { exchange, .. } if spans_processes(exchange, &devices));
        let is_linked = !local.is_empty() && executable.variants.iter().any(|variant| variant.schedule.any(crosses));
        let link = is_linked.then(|| self.link(ids));
        Ok(Placement { ids: ids.to_vec(), local, link, identity: super::hash(&(executable.fingerprint(), ids)) })
    }
}

fn spans_processes(exchange: &Exchange, devices: &[&GlobalDevice]) -> bool {
    let differ = |one: u32, other: u32| devices[one as usize].process != devices[other as usize].process;
    match exchange {
        Exchange::Permute { pairs } => pairs.iter().any(|&(from, to)| differ(from, to)),
        _ => exchange.groups().iter().any(|group| group.iter().any(|&member| differ(group[0], member))),
    }
}
