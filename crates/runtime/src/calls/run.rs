//! The custom calls of one device's share of a run.

use executable::Slice;
use handlers::{Run, RunState, Site, Stage, UserData};
use hip::Address;

use super::scratch::Scratch;
use super::{EARLY_STAGES, Target};
use crate::Result;
use crate::profiler::{self, Activity};
use crate::run::Frame;

pub struct CallRun<'a> {
    frame: &'a Frame,
    id: i64,
    user_data: Option<&'a UserData>,
    /// One for each call. They go before the scratch, which they may hold.
    states: Vec<RunState>,
    scratch: Scratch<'a>,
}

impl<'a> CallRun<'a> {
    /// Has the handlers prepare, and then initialize.
    pub fn begin(frame: &'a Frame, id: i64, user_data: Option<&'a UserData>) -> Result<Self> {
        let calls = &frame.loaded.calls;
        let states = calls.targets.iter().map(|_| RunState::default()).collect();
        let run = Self { frame, id, user_data, states, scratch: Scratch::new(frame.device()) };
        for stage in EARLY_STAGES {
            for (call, arguments) in &calls.staged {
                match &calls.targets[*call as usize] {
                    Target::Handler(site) if site.has(stage) => run.invoke(site, stage, *call, arguments)?,
                    _ => {}
                }
            }
        }
        Ok(run)
    }

    /// No scope of HIP's may be open.
    pub fn execute(&self, call: u32, arguments: &[Slice], label: &str) -> Result<()> {
        let loaded = &self.frame.loaded;
        let device = &loaded.device;
        let target = &loaded.schedule().calls[call as usize].callee.target;
        let activity = Activity::Call { program: loaded.name(), label, target };
        let enqueue = || match &loaded.calls.targets[call as usize] {
            Target::Handler(site) => self.invoke(site, Stage::Execute, call, arguments),
            Target::Triton(kernel) => {
                let buffers = arguments.iter().map(|slice| (self.frame.address(slice), slice.size));
                kernel.launch(&Vec::from_iter(buffers), &self.scratch)
            }
        };
        let outcome = profiler::record(device, device.queue().stream()?, activity, enqueue);
        self.scratch.release();
        outcome
    }

    fn invoke(&self, site: &Site, stage: Stage, call: u32, arguments: &[Slice]) -> Result<()> {
        let device = self.frame.device();
        let signature = self.frame.loaded.signature();
        let run = Run {
            stream: device.raw_stream()?,
            ordinal: device.hip().ordinal(),
            id: self.id,
            index: self.frame.index as u32,
            replicas: signature.replicas,
            partitions: signature.partitions,
            scratch: &self.scratch,
            user_data: self.user_data,
        };
        let mut buffers = Vec::from_iter(arguments.iter().map(|slice| self.frame.address(slice)).map(Address::raw));
        Ok(device.hip().lend(|| site.invoke(stage, &run, &self.states[call as usize], &mut buffers))??)
    }
}
