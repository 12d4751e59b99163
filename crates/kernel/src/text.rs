//! A kernel as text, for dumps, snapshots and the verifier's errors. Nothing reads it back.
//!
//! Values are numbered in the order of their definitions and constants stand in place, so the text does not depend on
//! what was written and then dropped.

use std::fmt::{self, Debug, Display, Formatter};

use cranelift_entity::SecondaryMap;

use crate::{Access, Atom, Block, Cast, Index, Kernel, MemoryId, Op, Scalar, Space, Stmt, Type, Val};

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text("kernel"))
    }
}

impl Kernel {
    /// The text form, under a name.
    pub fn text(&self, name: &str) -> String {
        let names = Names::new(self);
        let arguments = list(self.arguments().map(|memory| names.declaration(memory)));
        let mut text = format!("{name}<<<{}, {}>>>({arguments}) {{\n", self.workgroups, self.threads);
        for (id, memory) in &self.memories {
            if memory.space == Space::Shared {
                text += &format!("  {}\n", names.declaration(id));
            }
        }
        for (var, &ty) in &self.vars {
            text += &format!("  {var}: {}\n", type_name(ty));
        }
        names.write_block(&mut text, &self.body, "  ");
        text + "}\n"
    }
}

pub(crate) fn type_name(ty: Type) -> String {
    let scalar = lowercase(ty.scalar);
    if ty.lanes == 1 { scalar } else { format!("{scalar}x{}", ty.lanes) }
}

fn lowercase(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

/// A float that is not a number is given by its bits.
fn constant(scalar: Scalar, bits: u64) -> String {
    let text = match scalar {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::F16 => format!("{:?}", half::f16::from_bits(bits as u16)),
        Scalar::BF16 => format!("{:?}", half::bf16::from_bits(bits as u16)),
        Scalar::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        Scalar::F64 => format!("{:?}", f64::from_bits(bits)),
        _ => scalar.sign_extend(bits).to_string(),
    };
    if text == "NaN" { format!("nan({bits:#x})") } else { text }
}

/// What one kernel's values and memories are called.
pub(crate) struct Names<'a> {
    kernel: &'a Kernel,
    numbers: SecondaryMap<Val, Option<u32>>,
    /// The type that each memory is first accessed as.
    elements: SecondaryMap<MemoryId, Option<Scalar>>,
}

impl<'a> Names<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut names = Names { kernel, numbers: SecondaryMap::new(), elements: SecondaryMap::new() };
        let mut values = 0..;
        let mut counters = 0..;
        for stmt in &kernel.body {
            stmt.walk(&mut |stmt| {
                match *stmt {
                    Stmt::Define(value) if !names.is_implicit(value) => names.numbers[value] = values.next(),
                    Stmt::For { counter, .. } => names.numbers[counter] = counters.next(),
                    _ => {}
                }
                if let Stmt::Copy { from, .. } = stmt {
                    names.elements[from.buffer.memory].get_or_insert(from.buffer.scalar);
                }
                if let Some((access, _)) = kernel.access(stmt) {
                    names.elements[access.buffer.memory].get_or_insert(access.buffer.scalar);
                }
            });
        }
        names
    }

    /// Whether a value's name says all about it, so that its definition needs no line.
    fn is_implicit(&self, value: Val) -> bool {
        matches!(self.kernel.values[value].op, Op::Thread | Op::Workgroup)
    }

    pub fn value(&self, value: Val) -> String {
        let inst = &self.kernel.values[value];
        match (&inst.op, self.numbers[value]) {
            (Op::Constant(bits), _) if inst.ty.lanes > 1 => format!("splat({})", constant(inst.ty.scalar, *bits)),
            (Op::Constant(bits), _) => constant(inst.ty.scalar, *bits),
            (Op::Thread, _) => "tid".into(),
            (Op::Workgroup, _) => "wg".into(),
            (Op::Counter, Some(number)) => format!("i{number}"),
            (_, Some(number)) => format!("v{number}"),
            (_, None) => "undefined".into(),
        }
    }

    fn values<'v>(&self, values: impl IntoIterator<Item = &'v Val>) -> String {
        list(values.into_iter().map(|&value| self.value(value)))
    }

    fn memory(&self, memory: MemoryId) -> String {
        let prefix = match self.kernel.memories[memory].space {
            Space::Input => "in",
            Space::Output => "out",
            Space::Shared => "lds",
        };
        format!("{prefix}{}", memory.as_u32())
    }

    pub fn declaration(&self, memory: MemoryId) -> String {
        let bytes = self.kernel.memories[memory].bytes;
        let scalar = self.element(memory);
        format!("{}: {}[{}]", self.memory(memory), lowercase(scalar), bytes / scalar.bytes())
    }

    fn element(&self, memory: MemoryId) -> Scalar {
        let bytes = self.kernel.memories[memory].bytes;
        self.elements[memory].filter(|scalar| bytes.is_multiple_of(scalar.bytes())).unwrap_or(Scalar::I8)
    }

    fn index(&self, index: &Index) -> String {
        let mut text = String::new();
        let mut append = |is_negative: bool, term: String| {
            text += match (text.is_empty(), is_negative) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &term;
        };
        for (atom, factor) in index.terms() {
            let mut term = self.atom(atom);
            if *factor != 1 && !matches!(atom, Atom::Symbol { .. }) {
                term = format!("({term})");
            }
            if factor.abs() != 1 {
                term = format!("{}*{term}", factor.abs());
            }
            append(*factor < 0, term);
        }
        if index.offset() != 0 || index.terms().is_empty() {
            append(index.offset() < 0, index.offset().unsigned_abs().to_string());
        }
        text
    }

    fn atom(&self, atom: &Atom) -> String {
        let (dividend, operator, divisor) = match atom {
            Atom::Symbol { value, min, max } => {
                return match self.kernel.values[*value].op {
                    Op::Thread | Op::Workgroup | Op::Counter => self.value(*value),
                    _ => format!("{}{{{min}..={max}}}", self.value(*value)),
                };
            }
            Atom::Quotient(dividend, divisor) => (dividend, '/', divisor),
            Atom::Remainder(dividend, divisor) => (dividend, '%', divisor),
        };
        match dividend.terms() {
            [(_, 1)] if dividend.offset() == 0 => format!("{}{operator}{divisor}", self.index(dividend)),
            _ => format!("({}){operator}{divisor}", self.index(dividend)),
        }
    }

    /// The place, then what is written there, then the mask.
    fn access(&self, Access { buffer, index, mask }: &Access, written: Option<Val>) -> String {
        let mut text = self.memory(buffer.memory);
        if buffer.scalar != self.element(buffer.memory) {
            text += &format!("<{}>", lowercase(buffer.scalar));
        }
        text += &format!("[{}]", self.index(index));
        if let Some(value) = written {
            text += &format!(", {}", self.value(value));
        }
        if let Some(mask) = mask {
            text += &format!(" if {}", self.value(*mask));
        }
        text
    }

    fn op(&self, op: &Op) -> String {
        match op {
            Op::Constant(_) | Op::Thread | Op::Workgroup | Op::Counter => lowercase(op),
            Op::Index(index) => self.index(index),
            Op::NonNegative(index) if index.terms().first().is_some_and(|(_, factor)| *factor < 0) => {
                format!("{} < {}", self.index(&-index.variable_part()), index.offset() + 1)
            }
            Op::NonNegative(index) => format!("{} >= {}", self.index(&index.variable_part()), -index.offset()),
            Op::Unary(op, a) => format!("{} {}", lowercase(op), self.value(*a)),
            Op::Binary(op, a, b) => format!("{} {}", lowercase(op), self.values([a, b])),
            Op::Fma(a, b, c) => format!("fma {}", self.values([a, b, c])),
            Op::Compare(op, a, b) => format!("{} {}", lowercase(op), self.values([a, b])),
            Op::Select(condition, a, b) => format!("select {}", self.values([condition, a, b])),
            Op::Cast(Cast::Signed, a) => format!("convert {}", self.value(*a)),
            Op::Cast(Cast::Unsigned, a) => format!("convert.unsigned {}", self.value(*a)),
            Op::Cast(Cast::Bits, a) => format!("bitcast {}", self.value(*a)),
            Op::Library(name, arguments) => format!("call {name}({})", self.values(arguments)),
            Op::Vector(lanes) => format!("[{}]", self.values(lanes)),
            Op::Extract(vector, lane) => format!("{}[{lane}]", self.value(*vector)),
            Op::Get(var) => var.to_string(),
            Op::Load(access) => format!("load {}", self.access(access, None)),
            Op::LoadFragments(kind, access) => format!("load.{} {}", lowercase(kind), self.access(access, None)),
            Op::Atomic(op, access, a) => format!("atomic.{} {}", lowercase(op), self.access(access, Some(*a))),
            Op::ShuffleXor(a, bits) => format!("shuffle.xor {}, {bits}", self.value(*a)),
            Op::Shuffle(a, lane) => format!("shuffle {}", self.values([a, lane])),
            Op::Matrix(instruction, a, b, c) => format!("mma {}({})", instruction.intrinsic, self.values([a, b, c])),
        }
    }

    /// A statement without the blocks that it holds.
    pub fn statement(&self, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Define(value) => {
                let inst = &self.kernel.values[*value];
                let claim = if self.kernel.uniform.contains(value) { "uniform " } else { "" };
                format!("{}: {claim}{} = {}", self.value(*value), type_name(inst.ty), self.op(&inst.op))
            }
            Stmt::Set(var, value) => format!("{var} = {}", self.value(*value)),
            Stmt::Store(access, value) => {
                format!("store {} {}", type_name(self.kernel.values[*value].ty), self.access(access, Some(*value)))
            }
            Stmt::Copy { from, to, .. } => format!("copy {} <- {}", self.access(to, None), self.access(from, None)),
            Stmt::EndBatch => "end_batch".into(),
            Stmt::AwaitCopies { batches, copies } => format!("await all but {batches} batches of {copies} copies"),
            Stmt::Barrier => "barrier".into(),
            Stmt::Fence => "fence".into(),
            Stmt::Pin => "sched_barrier".into(),
            Stmt::Interleave { groups, matrix_instructions } => {
                format!("interleave {groups} x {matrix_instructions} mma")
            }
            Stmt::If { condition, .. } => format!("if {}", self.value(*condition)),
            Stmt::For { counter, count, .. } => format!("for {} in 0..{}", self.value(*counter), self.value(*count)),
            Stmt::While { .. } => "loop".into(),
        }
    }

    fn write_block(&self, text: &mut String, block: &Block, indent: &str) {
        let inner = format!("{indent}  ");
        for stmt in block {
            if matches!(stmt, Stmt::Define(value) if self.is_implicit(*value)) {
                continue;
            }
            *text += indent;
            *text += &self.statement(stmt);
            if let Some(first) = stmt.blocks().next() {
                *text += " {\n";
                self.write_block(text, first, &inner);
                match stmt {
                    Stmt::If { otherwise, .. } if !otherwise.is_empty() => {
                        *text += &format!("{indent}}} else {{\n");
                        self.write_block(text, otherwise, &inner);
                    }
                    Stmt::While { condition, body, .. } => {
                        *text += &format!("{inner}break unless {}\n", self.value(*condition));
                        self.write_block(text, body, &inner);
                    }
                    _ => {}
                }
                *text += &format!("{indent}}}");
            }
            *text += "\n";
        }
    }
}
