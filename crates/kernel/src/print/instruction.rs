//! Prints the instructions that every LLVM backend spells alike.

use super::{Operand, Printer};
use crate::{Access, Atomic, Binary, Cast, Compare, Inst, Op, Scalar, Type, Unary};

pub(super) fn constant(ty: Type, bits: u64) -> Operand {
    let integer = Operand::int(ty.scalar.as_integer(), bits as i64);
    let lane = Type::from(ty.scalar);
    let name = match ty.scalar {
        Scalar::Bool => (bits != 0).to_string(),
        scalar if scalar.is_float() => format!("bitcast ({integer} to {lane})"),
        _ => integer.name,
    };
    Operand { ty, name: if ty.lanes == 1 { name } else { format!("splat ({lane} {name})") } }
}

/// How a type is spelt in the name of an overloaded intrinsic.
fn suffix(scalar: Scalar) -> String {
    let class = match scalar {
        Scalar::BF16 => "bf",
        scalar if scalar.is_float() => "f",
        _ => "i",
    };
    format!("{class}{}", scalar.bits())
}

impl Printer<'_> {
    pub(super) fn instruction(&mut self, inst: &Inst) -> Operand {
        let ty = inst.ty;
        if ty == Scalar::F32.into()
            && let Some(float) = self.field_as_float(&inst.op)
        {
            return float;
        }
        match &inst.op {
            Op::Constant(_) | Op::Counter => unreachable!("{:?} has no statement", inst.op),
            Op::Thread => self.dialect.thread(self),
            Op::Workgroup if self.is_part => Operand { ty, name: "%workgroup".into() },
            Op::Workgroup => self.dialect.workgroup(self),
            Op::Index(index) => self.index(index, ty.scalar),
            Op::NonNegative(index) => {
                // Compares the variable part, which neighbouring conditions share, with a constant.
                let variable = index.variable_part();
                let constant = index.offset();
                let (variable, test, bound) = match index.terms()[0].1 < 0 {
                    true => (-variable, "sle", constant),
                    false => (variable, "sge", -constant),
                };
                let variable = self.natural_index(&variable);
                self.define(ty, format_args!("icmp {test} {variable}, {bound}"))
            }
            Op::Unary(op, x) => self.unary(*op, &self.operand(*x)),
            Op::Binary(op, x, y) => self.binary(*op, &self.operand(*x), &self.operand(*y)),
            Op::Fma(a, b, c) => self.overloaded("fma", &[a, b, c].map(|x| self.operand(*x)).each_ref()),
            Op::Compare(op, x, y) => {
                let x = self.operand(*x);
                let y = self.operand(*y);
                let test = match (op, x.ty.scalar.is_float()) {
                    (Compare::Eq, true) => "fcmp oeq",
                    (Compare::Ne, true) => "fcmp une",
                    (Compare::Lt, true) => "fcmp olt",
                    (Compare::Le, true) => "fcmp ole",
                    (Compare::Unordered, _) => "fcmp uno",
                    (Compare::Eq, false) => "icmp eq",
                    (Compare::Ne, false) => "icmp ne",
                    (Compare::Lt, false) => "icmp slt",
                    (Compare::Le, false) => "icmp sle",
                    (Compare::ULt, _) => "icmp ult",
                    (Compare::ULe, _) => "icmp ule",
                };
                self.define(ty, format_args!("{test} {x}, {}", y.name))
            }
            Op::Select(condition, x, y) => {
                let [condition, x, y] = [condition, x, y].map(|x| self.operand(*x));
                self.define(ty, format_args!("select {condition}, {x}, {y}"))
            }
            Op::Cast(op, x) => self.cast(*op, &self.operand(*x), ty),
            Op::Library(name, arguments) => {
                let arguments: Vec<_> = arguments.iter().map(|x| self.operand(*x)).collect();
                self.call(ty, &self.dialect.library_symbol(name, ty.scalar), &arguments.iter().collect::<Vec<_>>())
            }
            Op::Vector(lanes) => {
                (0..).zip(lanes).fold(Operand { ty, name: "poison".into() }, |vector, (number, lane)| {
                    let lane = self.operand(*lane);
                    self.define(ty, format_args!("insertelement {vector}, {lane}, i32 {number}"))
                })
            }
            Op::Extract(vector, lane) => {
                let vector = self.operand(*vector);
                self.define(ty, format_args!("extractelement {vector}, i32 {lane}"))
            }
            Op::Get(var) => {
                let space = self.dialect.private_space();
                self.define(ty, format_args!("load {ty}, ptr addrspace({space}) %{var}"))
            }
            Op::Load(access) => self.load(access, ty),
            Op::LoadFragments(kind, access) => {
                let pointer = self.pointer(access);
                self.dialect.load_fragments(self, *kind, &pointer)
            }
            Op::Atomic(op, access, x) => {
                let op = match op {
                    Atomic::Add if ty.scalar.is_float() => "fadd",
                    Atomic::Add => "add",
                    Atomic::SMin => "min",
                    Atomic::SMax => "max",
                    Atomic::UMin => "umin",
                    Atomic::UMax => "umax",
                    Atomic::And => "and",
                    Atomic::Or => "or",
                    Atomic::Xor => "xor",
                    Atomic::Exchange => "xchg",
                    Atomic::CompareExchange => return self.compare_exchange(access, &self.operand(*x)),
                };
                let x = self.operand(*x);
                let (pointer, scope, tail) = self.atomic_access(access);
                self.define(ty, format_args!("atomicrmw {op} {pointer}, {x} {scope} monotonic, {tail}"))
            }
            Op::ShuffleXor(x, bits) => self.dialect.shuffle_xor(self, &self.operand(*x), *bits),
            Op::Shuffle(x, lane) => self.dialect.shuffle(self, &self.operand(*x), &self.operand(*lane)),
            Op::Matrix(instruction, a, b, c) => {
                let operands = [a, b, c].map(|x| self.operand(*x));
                self.dialect.matrix(self, instruction, operands)
            }
        }
    }

    /// Calls the intrinsic `llvm.NAME` for the type of its first argument, which is also its result's.
    pub(super) fn overloaded(&mut self, name: &str, arguments: &[&Operand]) -> Operand {
        let ty = arguments[0].ty;
        let vector = if ty.lanes > 1 { format!("v{}", ty.lanes) } else { String::new() };
        self.call(ty, &format!("llvm.{name}.{vector}{}", suffix(ty.scalar)), arguments)
    }

    fn compare_exchange(&mut self, access: &Access, pair: &Operand) -> Operand {
        let ty = access.buffer.scalar;
        let [expected, new] = [0, 1].map(|lane| self.define(ty, format_args!("extractelement {pair}, i32 {lane}")));
        let (pointer, scope, tail) = self.atomic_access(access);
        let outcome =
            self.untyped(format_args!("cmpxchg {pointer}, {expected}, {new} {scope} monotonic monotonic, {tail}"));
        self.define(ty, format_args!("extractvalue {{ {}, i1 }} {outcome}, 0", Type::from(ty)))
    }

    fn unary(&mut self, op: Unary, x: &Operand) -> Operand {
        let name = match op {
            Unary::Neg => return self.define(x.ty, format_args!("fneg {x}")),
            Unary::LeadingZeros => return self.overloaded("ctlz", &[x, &constant(Scalar::Bool.into(), 0)]),
            Unary::Abs => "fabs",
            Unary::Sqrt => "sqrt",
            Unary::Floor => "floor",
            Unary::Ceil => "ceil",
            Unary::RoundEven => "roundeven",
            Unary::Round => "round",
            Unary::PopCount => "ctpop",
            Unary::ApproxRcp | Unary::ApproxExp2 | Unary::ApproxLog2 => {
                return self.dialect.approximate(self, op, x);
            }
        };
        self.overloaded(name, &[x])
    }

    fn binary(&mut self, op: Binary, x: &Operand, y: &Operand) -> Operand {
        let float = x.ty.scalar.is_float();
        let instruction = match op {
            Binary::Add if float => "fadd",
            Binary::Sub if float => "fsub",
            Binary::Mul if float => "fmul",
            Binary::Add => "add",
            Binary::Sub => "sub",
            Binary::Mul => "mul",
            Binary::Div => "fdiv",
            Binary::SDiv => "sdiv",
            Binary::UDiv => "udiv",
            Binary::SRem => "srem",
            Binary::URem => "urem",
            Binary::And => "and",
            Binary::Or => "or",
            Binary::Xor => "xor",
            Binary::Shl => "shl",
            Binary::LShr => "lshr",
            Binary::AShr => "ashr",
            Binary::SMin => return self.overloaded("smin", &[x, y]),
            Binary::SMax => return self.overloaded("smax", &[x, y]),
            Binary::UMin => return self.overloaded("umin", &[x, y]),
            Binary::UMax => return self.overloaded("umax", &[x, y]),
            Binary::MaxNum => return self.overloaded("maxnum", &[x, y]),
            Binary::MaxOfNumbers => {
                let name = format!("{} @llvm.maxnum.{}", x.ty, suffix(x.ty.scalar));
                self.declare(format_args!("{name}({0}, {0})", x.ty));
                return self.define(x.ty, format_args!("call nnan {name}({x}, {y})"));
            }
            Binary::Minimum => return self.overloaded("minimum", &[x, y]),
            Binary::Maximum => return self.overloaded("maximum", &[x, y]),
            Binary::CopySign => return self.overloaded("copysign", &[x, y]),
        };
        self.define(x.ty, format_args!("{instruction} {x}, {}", y.name))
    }

    /// An integer in another width.
    pub(super) fn resize(&mut self, x: &Operand, to: Scalar, signed: bool) -> Operand {
        self.cast(if signed { Cast::Signed } else { Cast::Unsigned }, x, to.into())
    }

    fn cast(&mut self, op: Cast, x: &Operand, to: Type) -> Operand {
        let from = x.ty.scalar;
        let signed = op == Cast::Signed;
        if (from, to.scalar) == (Scalar::I8, Scalar::F32)
            && let Some(float) = self.dialect.byte_as_float(self, x, signed)
        {
            return float;
        }
        let widens = from.bits() < to.scalar.bits();
        let instruction = match (from.is_float(), to.scalar.is_float()) {
            _ if x.ty == to => return x.clone(),
            _ if op == Cast::Bits => "bitcast",
            (true, true) if from.bits() == to.scalar.bits() => {
                let wide = self.cast(op, x, Scalar::F32.into());
                return self.cast(op, &wide, to);
            }
            (true, true) if widens => "fpext",
            (true, true) => "fptrunc",
            (true, false) => {
                let name = if signed { "fptosi" } else { "fptoui" };
                return self.call(to, &format!("llvm.{name}.sat.{}.{}", suffix(to.scalar), suffix(from)), &[x]);
            }
            (false, true) if signed => "sitofp",
            (false, true) => "uitofp",
            (false, false) if !widens => "trunc",
            (false, false) if signed => "sext",
            (false, false) => "zext",
        };
        self.define(to, format_args!("{instruction} {x} to {to}"))
    }
}
