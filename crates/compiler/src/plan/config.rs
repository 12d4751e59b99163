//! The configurations of kernels. Emitters get these from here, and see nothing else of the cost model.

use std::fmt;
use std::rc::Rc;

use super::blocked::BlockedConfig;
use super::grid::GridConfig;
pub use crate::cost::attention::{AttentionConfig, ValueTile};
pub use crate::cost::device_loop::LoopConfig;
pub use crate::cost::direct_convolution::DirectConvolutionConfig;
pub use crate::cost::elementwise::{ElementwiseConfig, TransposeConfig};
pub use crate::cost::fft::{FftConfig, PassConfig, TransformConfig};
pub use crate::cost::gemm::GemmConfig;
pub use crate::cost::linalg::panels::{MatrixVectorShape, PENDING_VECTORS, PanelShape};
pub use crate::cost::linalg::{MatrixGroupConfig, STRIP};
pub use crate::cost::mma::Mma;
pub use crate::cost::pooling::PoolingConfig;
pub use crate::cost::random_bits::RandomBitsConfig;
pub use crate::cost::reduction::ReductionConfig;
pub use crate::cost::scaled_gemm::ScaledGemmConfig;
pub use crate::cost::scan::{ScanConfig, ScanLevel};
pub use crate::cost::scatter::{AtomicConfig, ScatterConfig};
pub use crate::cost::sort::SortConfig;
pub use crate::cost::split_k::SplitK;
pub use crate::cost::tile_load::TileLoad;
pub use crate::cost::top_k::TopKConfig;

/// Every choice that the kernels of one fusion are written from.
#[derive(Clone, Debug)]
pub enum Config {
    Elementwise(ElementwiseConfig),
    /// A kernel for each operand that has elements, by its number. They share a launch.
    Concatenate(Vec<(usize, ElementwiseConfig)>),
    Reduction(ReductionConfig),
    Gemm(GemmConfig),
    ScaledGemm(ScaledGemmConfig),
    DirectConvolution(DirectConvolutionConfig),
    Attention(AttentionConfig),
    Scan(ScanConfig),
    /// Unless it `moves_keys`, it sorts their positions, and the comparator reads them from memory.
    Sort {
        config: SortConfig,
        moves_keys: bool,
    },
    TopK(TopKConfig),
    Scatter(ScatterConfig),
    Pooling(PoolingConfig),
    RandomBits(RandomBitsConfig),
    Fft(FftConfig),
    Linalg(MatrixGroupConfig),
    Blocked(Rc<BlockedConfig>),
    Loop(LoopConfig),
    Grid(Rc<GridConfig>),
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elementwise(config) => config.fmt(f),
            Self::Concatenate(parts) => {
                f.write_str("concatenate")?;
                for alike in parts.chunk_by(|a, b| a.1 == b.1) {
                    write!(f, " {}x({})", alike.len(), alike[0].1)?;
                }
                Ok(())
            }
            Self::Reduction(config) => config.fmt(f),
            Self::Gemm(config) => config.fmt(f),
            Self::ScaledGemm(config) => config.fmt(f),
            Self::DirectConvolution(config) => config.fmt(f),
            Self::Attention(config) => config.fmt(f),
            Self::Scan(config) => config.fmt(f),
            Self::Sort { config, moves_keys } => write!(f, "{config}{}", if *moves_keys { "" } else { " indirect" }),
            Self::TopK(config) => config.fmt(f),
            Self::Scatter(config) => config.fmt(f),
            Self::Pooling(config) => config.fmt(f),
            Self::RandomBits(config) => config.fmt(f),
            Self::Fft(config) => config.fmt(f),
            Self::Linalg(config) => config.fmt(f),
            Self::Blocked(config) => config.fmt(f),
            Self::Grid(config) => config.fmt(f),
            Self::Loop(config) => config.fmt(f),
        }
    }
}
