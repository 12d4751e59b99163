//! The GEMMs of a blocked algorithm. Each place in it multiplies blocks of many sizes with one kernel, or a few.

use ir::DType;
use target::Target;

use crate::analysis::contraction::GemmSizes;
use crate::context::CompileContext;
use crate::cost::Problem;
use crate::cost::gemm::{GemmConfig, GemmProblem};
use crate::cost::tile_load::OperandSource;

/// The M, N and K of the products whose best configurations are the candidates.
const TYPICAL_SIZES: [[u64; 3]; 4] = [[4096, 4096, 512], [2048, 1024, 256], [2048, 256, 256], [512, 64, 128]];
/// The share of a place's time, and the nanoseconds, that a further kernel has to save to be worth compiling.
const MIN_SAVED_SHARE: f64 = 0.08;
const MIN_SAVED_TIME: f64 = 40_000.0;

/// The products at one place.
pub struct BlockProducts {
    pub dtype: DType,
    pub sources: [OperandSource; 2],
    /// The instructions that compute one element of each operand.
    pub prologues: [u64; 2],
    pub sizes: Vec<GemmSizes>,
}

impl BlockProducts {
    fn problem(&self, sizes: GemmSizes) -> GemmProblem {
        let plain = GemmProblem::of_arrays(sizes, [self.dtype; 2], self.sources);
        GemmProblem { prologues: self.prologues, epilogue: (1.0, 2.0 * self.dtype.bytes() as f64), ..plain }
    }

    /// The best configuration for a typical size, among those that serve any size.
    fn candidate(&self, context: CompileContext, [m, n, k]: [u64; 3]) -> GemmConfig {
        let problem = self.problem(GemmSizes { batch: 1, m, n, k });
        context.memo.remembered(format!("any size like {problem:?}"), || {
            let is_general = |config: &GemmConfig| {
                config.split_k.parts == 1 && config.stages > 1 && config.tile.iter().all(|side| side.is_power_of_two())
            };
            let general = problem.candidates(context.target).into_iter().filter(is_general);
            let ranked = general.map(|config| (problem.rank(context.target, 0, &config), config));
            let best = ranked.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a small tile fits every target").1;
            GemmConfig { tile_group: 1, dies: 1, unroll: 1, ..best }
        })
    }

    /// The configuration of each product, and its time.
    pub fn choose(&self, context: CompileContext) -> Vec<(GemmConfig, f64)> {
        let candidates = TYPICAL_SIZES.map(|sizes| self.candidate(context, sizes));
        let times = candidates.each_ref().map(|config| self.times(context.target, config));
        let fastest = |kept: &[usize], product: usize| {
            let choices = kept.iter().map(|&candidate| (candidate, times[candidate][product]));
            choices.min_by(|a, b| a.1.total_cmp(&b.1)).expect("a candidate is kept")
        };
        if let Some(number) = context.options.candidate.map(|number| number % candidates.len()) {
            return times[number].iter().map(|&time| (candidates[number].clone(), time)).collect();
        }
        let mut kept = Vec::new();
        let mut total = f64::INFINITY;
        loop {
            let with = |added: usize| {
                let all = [&kept[..], &[added]].concat();
                (added, (0..self.sizes.len()).map(|product| fastest(&all, product).1).sum::<f64>())
            };
            let (added, time) =
                (0..candidates.len()).map(with).min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are some");
            if total - time < (MIN_SAVED_SHARE * time).max(MIN_SAVED_TIME) {
                break;
            }
            kept.push(added);
            total = time;
        }
        let chosen = (0..self.sizes.len()).map(|product| fastest(&kept, product));
        chosen.map(|(candidate, time)| (candidates[candidate].clone(), time)).collect()
    }

    fn times(&self, target: &Target, config: &GemmConfig) -> Vec<f64> {
        self.sizes.iter().map(|&sizes| self.problem(sizes).estimate(target, config)).collect()
    }
}
