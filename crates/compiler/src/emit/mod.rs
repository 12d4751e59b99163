//! Writes a fusion's kernels from its configuration, and chooses nothing. One operation sets each kernel's shape; all
//! get the elements around it from one generator.

mod blocked;
mod builder;
mod combining;
mod context;
mod contraction;
mod device_loop;
mod elementwise;
pub mod exchange;
mod fft;
mod flat;
mod grid;
mod linalg;
mod number;
mod output;
mod random_bits;
mod reduction;
mod scan;
mod scatter;
mod select_and_scatter;
mod sort;
mod thread_group;
mod top_k;
mod tuple;

use builder::KernelBuilder;
pub use context::EmitContext;
pub use elementwise::fill;

use crate::fuse::FusionKind;
use crate::plan::Config;

/// Appends the fusion's launches to the context. No hero here has only empty results.
pub fn emit(cx: &EmitContext, config: &Config) {
    match (config, &cx.fusion.kind) {
        (Config::Elementwise(config), &FusionKind::Elementwise { elements }) => elementwise::emit(cx, elements, config),
        (Config::Concatenate(parts), _) => elementwise::concatenate(cx, parts),
        (Config::Reduction(config), FusionKind::Rows(domain, tasks)) => reduction::emit(cx, *domain, tasks, config),
        (Config::Gemm(config), _) => contraction::gemm::emit(cx, config),
        (Config::ScaledGemm(config), _) => contraction::scaled_gemm::emit(cx, config),
        (Config::DirectConvolution(config), _) => contraction::direct_convolution::emit(cx, config),
        (Config::Attention(config), _) => contraction::attention::emit(cx, config),
        (Config::Scan(config), _) => scan::emit(cx, config),
        (Config::Sort { config, moves_keys: true }, _) => sort::emit(cx, config),
        (Config::Sort { config, moves_keys: false }, _) => sort::emit_indirect(cx, config),
        (Config::TopK(config), _) => top_k::emit(cx, config),
        (Config::Scatter(config), _) => scatter::emit(cx, config),
        (Config::Pooling(config), _) => select_and_scatter::emit(cx, config),
        (Config::RandomBits(config), _) => random_bits::emit(cx, config),
        (Config::Fft(config), _) => fft::emit(cx, config),
        (Config::Linalg(config), _) => linalg::emit(cx, config),
        (Config::Grid(config), _) => grid::emit(cx, config),
        (Config::Blocked(config), _) => blocked::emit(cx, config),
        (Config::Loop(config), FusionKind::Hero(hero, _)) => {
            device_loop::emit(cx, hero.device_loop.as_ref().expect("the hero is a loop"), config);
        }
        (Config::Elementwise(_) | Config::Reduction(_) | Config::Loop(_), _) => {
            unreachable!("`{config}` is for another kind of fusion")
        }
    }
}
