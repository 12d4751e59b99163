//! The text form of fusions, for dumps and tests.

use std::fmt::{self, Formatter};

use ir::{Op, Value};

use super::{Action, Plan};
use crate::fuse::{Cut, Fusion, FusionKind};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print(f, "main", 0)
    }
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Plan {
    fn print(&self, f: &mut Formatter<'_>, name: &str, indent: usize) -> fmt::Result {
        let graph = &self.graph;
        let parameters = list(graph.parameters().iter().map(|&value| format!("{value}: {}", graph.ty(value))));
        writeln!(f, "{:indent$}{name}({parameters}) {{", "")?;
        let inner = indent + 2;
        for (id, node) in graph.nodes() {
            if matches!(node.op, Op::Constant(_) | Op::Iota { .. } | Op::DeviceIndex) {
                write!(f, "{:inner$}{}", "", graph.node_text(id, inner))?;
                match self.fills.get(&node.results[0]) {
                    Some(config) => writeln!(f, "  // stored by {config}")?,
                    None => writeln!(f)?,
                }
            }
        }
        for (fusion, action) in &self.fusions {
            self.print_fusion(f, fusion, action, inner)?;
        }
        writeln!(f, "{:inner$}return {}", "", self.names(&graph.results))?;
        writeln!(f, "{:indent$}}}", "")
    }

    /// A reshape of an array in memory is that array.
    fn names(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| crate::analysis::unshaped(&self.graph, value)))
    }

    fn print_fusion(&self, f: &mut Formatter<'_>, fusion: &Fusion, action: &Action, indent: usize) -> fmt::Result {
        let node = self.graph.node(fusion.node);
        let (name, regions): (String, Vec<(&str, &Plan)>) = match action {
            Action::Kernels(choice) => {
                let stored = list(fusion.roots.iter().filter(|&&root| self.stored.contains(root)));
                writeln!(f, "{:indent$}{stored} = fusion {}  // {:.1} us", "", choice.config, choice.estimate / 1e3)?;
                return self.print_nodes(f, fusion, indent + 2);
            }
            Action::Repeat { counter, body, .. } => (format!("repeat {}", counter.trips), vec![("body", body)]),
            Action::While { condition, body, .. } => ("while".into(), vec![("condition", condition), ("body", body)]),
            Action::Case(branches) => ("case".into(), branches.iter().map(|branch| ("branch", branch)).collect()),
            Action::Host => (node.op.name().to_string(), Vec::new()),
        };
        writeln!(f, "{:indent$}{} = host {name} ({})", "", list(node.results.iter()), self.names(&node.operands))?;
        regions.into_iter().try_for_each(|(name, region)| region.print(f, name, indent + 2))
    }

    fn print_nodes(&self, f: &mut Formatter<'_>, fusion: &Fusion, indent: usize) -> fmt::Result {
        for &(node, cut) in &fusion.nodes {
            write!(f, "{:indent$}{}", "", self.graph.node_text(node, indent))?;
            match cut {
                Some(Cut::NotPointwise) | None => writeln!(f)?,
                Some(cut) => writeln!(f, "  // cut: {cut}")?,
            }
        }
        if let FusionKind::Hero(_, epilogues) = &fusion.kind {
            for epilogue in epilogues.iter().filter(|epilogue| epilogue.roots.len() > 1) {
                write!(f, "{:indent$}// epilogue of {}: {}", "", epilogue.roots[0], list(epilogue.roots[1..].iter()))?;
                match &epilogue.permutation {
                    Some(permutation) => {
                        writeln!(f, ", with {:?} permuted by {:?}", permutation.from, permutation.order)?
                    }
                    None => writeln!(f)?,
                }
            }
        }
        for (other, refusal) in &fusion.refusals {
            writeln!(f, "{:indent$}// apart from {other}: {refusal}", "")?;
        }
        Ok(())
    }
}
