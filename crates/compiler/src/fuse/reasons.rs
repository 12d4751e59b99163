//! Why a graph was cut where it was, for the text form.

use std::fmt;

/// Why a node is a root, and not computed again by each of its readers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    NotPointwise,
    Result,
    NeededInMemory,
    TooMuchCode,
    TooManyReads,
    IndexTooLong,
    ReadBeforeUpdate,
    Epilogue,
    RepeatsCode,
    EveryIteration,
    CostlierThanBarrier,
    /// In nanoseconds.
    CostlierThanStoring {
        recomputing: f64,
        storing: f64,
    },
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotPointwise => "is not computed element by element",
            Self::Result => "is a result",
            Self::NeededInMemory => "a reader needs it in memory",
            Self::TooMuchCode => "a reader has enough code",
            Self::TooManyReads => "a reader has enough loads",
            Self::IndexTooLong => "a reader's index is too long",
            Self::ReadBeforeUpdate => "its operand is overwritten before it is read",
            Self::Epilogue => "is cheaper as an epilogue",
            Self::RepeatsCode => "its readers would repeat too much code",
            Self::EveryIteration => "a loop would compute it in every iteration",
            Self::CostlierThanBarrier => "recomputing takes longer than a barrier",
            Self::CostlierThanStoring { recomputing, storing } => {
                return write!(f, "recomputing takes {:.1} us, and storing {:.1}", recomputing / 1e3, storing / 1e3);
            }
        })
    }
}

/// Why two sets of roots do not share a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    TooLarge,
    UpdatedInPlace,
    Cycle,
    Host,
    TwoHeroes,
    NotStreamed,
    TwoResults,
    EpilogueTooLarge,
    OutOfStep,
    OtherRows,
    TooFewRows,
    RowTooLong,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooLarge => "the kernel would be too large",
            Self::UpdatedInPlace => "one updates in place what the other uses",
            Self::Cycle => "another fusion has to run between them",
            Self::Host => "the host runs it",
            Self::TwoHeroes => "each needs a kernel of its own shape",
            Self::NotStreamed => "its kernel works in the result's memory",
            Self::TwoResults => "an epilogue takes only one result",
            Self::EpilogueTooLarge => "the epilogue would be too large",
            Self::OutOfStep => "a thread would need another's elements",
            Self::OtherRows => "their rows differ",
            Self::TooFewRows => "too few rows to fill the device",
            Self::RowTooLong => "a row is too long for one thread group",
        })
    }
}
