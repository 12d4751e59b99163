//! Custom calls: finding their functions when a program is loaded, and calling them in a run.

mod run;
mod scratch;
mod triton;

use std::collections::HashMap;
use std::sync::Arc;

use executable::{Call, Schedule, Slice, Step};
use handlers::{Site, Stage};

pub use self::run::CallRun;
use crate::{Device, Result};

/// The stages that come before each run, in their order.
const EARLY_STAGES: [Stage; 2] = [Stage::Prepare, Stage::Initialize];

/// The handlers' instances of one program, which all its devices and variants share. Equal calls are told apart by their
/// order.
#[derive(Default)]
pub struct Sites(HashMap<Call, Vec<Arc<Site>>>);

impl Sites {
    /// The instance for each of these calls that has a registered function, which is made if there is none yet.
    pub fn instantiate(&mut self, calls: &[Call]) -> Result<Vec<Option<Arc<Site>>>> {
        let mut seen = HashMap::<&Call, usize>::new();
        let mut site = |call| {
            let number = *seen.entry(call).and_modify(|number| *number += 1).or_default();
            let own = self.0.entry(call.clone()).or_default();
            if own.len() == number {
                own.push(Arc::new(Site::new(call)?));
            }
            Ok(Arc::clone(&own[number]))
        };
        calls.iter().map(|call| (call.callee.target != triton::TARGET).then(|| site(call)).transpose()).collect()
    }
}

enum Target {
    Handler(Arc<Site>),
    Triton(Arc<triton::Kernel>),
}

/// The calls of a schedule, on one device.
pub struct Calls {
    targets: Vec<Target>,
    /// Those with an early stage, each with its number and its buffers.
    staged: Vec<(u32, Vec<Slice>)>,
}

impl Calls {
    pub fn load(schedule: &Schedule, sites: &mut Sites, device: &Device) -> Result<Self> {
        let mut kernels = HashMap::<&Call, Arc<triton::Kernel>>::new();
        let mut targets = Vec::new();
        for (call, site) in schedule.calls.iter().zip(sites.instantiate(&schedule.calls)?) {
            targets.push(match (site, kernels.get(call).cloned()) {
                (Some(site), _) => Target::Handler(site),
                (None, Some(known)) => Target::Triton(known),
                (None, None) => {
                    let kernel = Arc::new(triton::Kernel::load(call, device)?);
                    Target::Triton(Arc::clone(kernels.entry(call).or_insert(kernel)))
                }
            });
        }
        let is_staged = |call: u32| match &targets[call as usize] {
            Target::Handler(site) => EARLY_STAGES.iter().any(|&stage| site.has(stage)),
            Target::Triton(_) => false,
        };
        let staged = schedule.all_steps().filter_map(|step| match step {
            Step::Call { call, arguments, .. } if is_staged(*call) => Some((*call, arguments.clone())),
            _ => None,
        });
        let mut staged = Vec::from_iter(staged);
        staged.sort_by_key(|&(call, _)| call);
        staged.dedup_by_key(|&mut (call, _)| call);
        Ok(Self { targets, staged })
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    pub fn calls_frontend(&self) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Handler(site) if site.calls_frontend()))
    }
}
