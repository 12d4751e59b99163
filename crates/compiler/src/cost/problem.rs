//! What every kind of kernel offers the planner, and the estimate that most of them are built from.

use std::fmt;

use target::Target;

use super::Machine;
use crate::context::{CompileContext, gpu_key};

/// How many times faster than the rule of thumb another candidate has to be estimated, for the estimate to be believed.
const MIN_ADVANTAGE: f64 = 1.5;
/// In the time of fewer launches than this, a trial would measure the host.
const MIN_LAUNCH_TIMES: f64 = 4.0;
/// The independent instructions that a thread usually has at hand.
const INSTRUCTION_PARALLELISM: f64 = 2.0;

/// The sizes and types of one fusion's work, with no word of the graph that it came from.
pub trait Problem {
    /// Every choice that the emitter needs.
    type Config;

    /// All give right results. Unless [`Problem::rank`] says otherwise, the first is the rule of thumb.
    fn candidates(&self, target: &Target) -> Vec<Self::Config>;

    /// The time of all the launches.
    fn estimate(&self, target: &Target, config: &Self::Config) -> f64;

    /// What the best candidate has least of. `number` is its place in the list.
    fn rank(&self, target: &Target, number: usize, config: &Self::Config) -> f64 {
        self.estimate(target, config) * if number == 0 { 1.0 } else { MIN_ADVANTAGE }
    }

    /// The candidates, the best first.
    fn ranked(&self, target: &Target) -> Vec<Self::Config> {
        let numbered = self.candidates(target).into_iter().enumerate();
        let mut ranked = Vec::from_iter(numbered.map(|(number, config)| (self.rank(target, number, &config), config)));
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, config)| config).collect()
    }

    fn best(&self, target: &Target) -> Self::Config {
        self.ranked(target).into_iter().next().expect("a problem has a candidate")
    }

    /// The configuration that a compile uses.
    fn choose(&self, context: CompileContext) -> Choice<Self::Config> {
        let config = match context.options.candidate {
            None => self.best(context.target),
            Some(number) => {
                let mut candidates = self.candidates(context.target);
                candidates.swap_remove(number % candidates.len())
            }
        };
        Choice::new(self.estimate(context.target, &config), config)
    }
}

/// A problem whose kernels take much of a program's time, and that has many candidates.
pub trait Costly: Problem<Config: Clone + fmt::Display + 'static> + fmt::Debug {
    fn choose_once(&self, context: CompileContext) -> Choice<Self::Config> {
        let problem = format!("{self:?}");
        context.memo.remembered(problem.clone(), || {
            self.measured(context, &problem).unwrap_or_else(|| {
                let choice = self.choose(context);
                let is_contested =
                    context.options.rivals > 0 && choice.estimate >= MIN_LAUNCH_TIMES * context.target.launch_time();
                Choice { contest: is_contested.then(|| self.contest(context, problem)), ..choice }
            })
        })
    }

    /// What the tuning table says. It can only name one of the candidates, so no table gives a wrong result.
    fn measured(&self, context: CompileContext, problem: &str) -> Option<Choice<Self::Config>> {
        let wanted = context.options.tuning.get(&gpu_key(context.target))?.get(problem)?;
        let Some(config) = self.candidates(context.target).into_iter().find(|config| config.to_string() == *wanted)
        else {
            tracing::warn!(
                "the tuning table names {wanted:?}, which is no candidate for its kernel; the estimate decides"
            );
            return None;
        };
        Some(Choice::new(self.estimate(context.target, &config), config))
    }

    fn contest(&self, context: CompileContext, problem: String) -> Contest<Self::Config> {
        Contest { problem, rivals: self.ranked(context.target).into_iter().take(context.options.rivals).collect() }
    }
}

#[derive(Clone, Debug)]
pub struct Choice<Config> {
    pub config: Config,
    pub estimate: f64,
    pub contest: Option<Contest<Config>>,
}

/// The candidates that are worth timing, the estimate's choice first.
#[derive(Clone, Debug)]
pub struct Contest<Config> {
    pub problem: String,
    pub rivals: Vec<Config>,
}

impl<Config> Choice<Config> {
    pub fn new(estimate: f64, config: Config) -> Self {
        Self { config, estimate, contest: None }
    }

    pub fn map<Other>(self, wrap: impl Fn(Config) -> Other) -> Choice<Other> {
        let contest = self
            .contest
            .map(|Contest { problem, rivals }| Contest { problem, rivals: rivals.into_iter().map(&wrap).collect() });
        Choice { config: wrap(self.config), estimate: self.estimate, contest }
    }
}

/// What one launch asks of the device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Roofline {
    pub workgroups: u64,
    /// Of one workgroup.
    pub threads: u64,
    /// To and from device memory, in all.
    pub bytes: f64,
    /// What one thread does, one after another: instructions, waits for memory, and barriers.
    pub instructions: f64,
    pub round_trips: f64,
    pub barriers: f64,
}

impl Roofline {
    /// The launch, and the longest of three: moving the bytes, issuing the instructions, and waiting.
    pub fn time(&self, target: &Target) -> f64 {
        let workgroups = self.workgroups.max(1);
        let busy_units = workgroups.min(target.units()) as f64;
        let memory = target.memory_time(self.bytes).max(self.bytes / busy_units / target.cache_rate());

        // The device takes as long as if every compute unit had the busiest one's share.
        let lanes = self.threads.next_multiple_of(target.wave_size.into());
        let threads = workgroups.next_multiple_of(target.units()) as f64 * lanes as f64;
        let compute = target.compute_time(threads * self.instructions);

        let rounds = (threads / target.resident_threads() as f64).ceil();
        let latency = self.round_trips * target.memory_latency()
            + self.barriers * target.barrier_time()
            + self.instructions / INSTRUCTION_PARALLELISM * target.instruction_latency();
        target.launch_time() + memory.max(compute).max(rounds * latency)
    }

    /// A kernel with a thread for each of `count` elements, which waits for memory once.
    pub fn per_element(count: u64, bytes: f64, instructions: f64) -> Roofline {
        let workgroups = count.div_ceil(super::THREADS);
        Roofline { workgroups, threads: super::THREADS, bytes, instructions, round_trips: 1.0, barriers: 0.0 }
    }
}
