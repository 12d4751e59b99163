//! A schedule as text, with a line for each step. Names and labels are escaped, so each stays on its line.

use std::fmt::{Display, Formatter, Result};

use crate::{Base, Exchange, Schedule, Slice, Step, Sweep};

impl Display for Base {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Base::Parameter(number) => write!(f, "param{number}"),
            Base::Result(number) => write!(f, "result{number}"),
            Base::Constants => f.write_str("const"),
            Base::Temporaries => f.write_str("temp"),
            Base::DeviceIndex => f.write_str("device_index"),
            Base::Host => f.write_str("host"),
            Base::Spill => f.write_str("spill"),
        }
    }
}

impl Display for Slice {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}[{}:{}]", self.base, self.offset, self.offset.saturating_add(self.size))
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if !self.constants.is_empty() {
            writeln!(f, "constants: {} bytes", self.constants.len())?;
        }
        for (kind, bytes) in [("", self.temporary_bytes), ("host ", self.host_bytes), ("spilled ", self.spill_bytes)] {
            if bytes > 0 {
                writeln!(f, "{kind}temporaries: {bytes} bytes")?;
            }
        }
        self.write_steps(f, &self.steps, "")
    }
}

impl Schedule {
    fn write_steps(&self, f: &mut Formatter<'_>, steps: &[Step], indent: &str) -> Result {
        for step in steps {
            f.write_str(indent)?;
            self.write_step(f, step, indent)?;
            writeln!(f)?;
        }
        Ok(())
    }

    fn write_block(&self, f: &mut Formatter<'_>, steps: &[Step], indent: &str) -> Result {
        writeln!(f, "{{")?;
        self.write_steps(f, steps, &format!("{indent}  "))?;
        write!(f, "{indent}}}")
    }

    fn write_step(&self, f: &mut Formatter<'_>, step: &Step, indent: &str) -> Result {
        match step {
            Step::Launch { kernel, grid, arguments, label } => {
                self.write_launch(f, *kernel, *grid)?;
                write!(f, "({})", Vec::from_iter(arguments.iter().map(Slice::to_string)).join(", "))?;
                if label.is_empty() { Ok(()) } else { write!(f, "  // {}", label.escape_debug()) }
            }
            Step::Call { call, arguments, .. } => {
                let target = self.calls.get(*call as usize).map_or("", |call| &call.callee.target);
                write!(f, "call {target:?}({})", Vec::from_iter(arguments.iter().map(Slice::to_string)).join(", "))
            }
            Step::Copy { from, to } => write!(f, "copy {from} -> {to}"),
            Step::Transfer { from, to, sweep, ticket } => {
                if let Some(ticket) = ticket {
                    write!(f, "start #{ticket} ")?;
                }
                write!(f, "transfer {from} -> {to}")?;
                match sweep {
                    Some(Sweep { iterations, strides }) => write!(f, ", in iterations {iterations:?} by {strides:?}"),
                    None => Ok(()),
                }
            }
            Step::Repeat { count, body } => {
                write!(f, "repeat {count} ")?;
                self.write_block(f, body, indent)
            }
            Step::While { condition, predicate, body } => {
                f.write_str("while ")?;
                self.write_block(f, condition, indent)?;
                write!(f, " {predicate} do ")?;
                self.write_block(f, body, indent)
            }
            Step::Case { index, branches } => {
                writeln!(f, "switch {index} {{")?;
                let inner = format!("{indent}  ");
                for (number, branch) in branches.iter().enumerate() {
                    if number + 1 < branches.len() {
                        write!(f, "{inner}case {number} ")?;
                    } else {
                        write!(f, "{inner}default ")?;
                    }
                    self.write_block(f, branch, &inner)?;
                    writeln!(f)?;
                }
                write!(f, "{indent}}}")
            }
            Step::Send { channel, from } => write!(f, "send {from} -> host channel {channel}"),
            Step::Receive { channel, to } => write!(f, "receive host channel {channel} -> {to}"),
            Step::Exchange { exchange, from, to, kernels, ticket } => {
                if let Some(ticket) = ticket {
                    write!(f, "start #{ticket} ")?;
                }
                match exchange {
                    Exchange::Permute { pairs } => write!(f, "permute {from} -> {to}, pairs {pairs:?}")?,
                    _ => write!(f, "{} {from} -> {to}, groups {:?}", exchange.name(), exchange.groups())?,
                }
                if let Some(dtype) = exchange.summed() {
                    write!(f, ", of {dtype}")?;
                }
                if let Some(table) = kernels.table {
                    write!(f, ", by {table}")?;
                }
                if let Some(scratch) = kernels.scratch {
                    write!(f, ", through {scratch}")?;
                }
                for kernel in kernels.sum.iter().chain(&kernels.gather) {
                    f.write_str(", ")?;
                    self.write_launch(f, kernel.kernel, [kernel.workgroups, 1, 1])?;
                }
                Ok(())
            }
            Step::Done { ticket } => write!(f, "done #{ticket}"),
        }
    }

    fn write_launch(&self, f: &mut Formatter<'_>, number: u32, grid: [u32; 3]) -> Result {
        let Some(kernel) = self.kernels.get(number as usize) else {
            return write!(f, "launch <no kernel {number}>");
        };
        let grid = match grid {
            [x, 1, 1] => x.to_string(),
            [x, y, z] => format!("({x}, {y}, {z})"),
        };
        write!(f, "launch {}<<<{grid}, {}>>>", kernel.symbol.escape_debug(), kernel.threads)
    }
}
