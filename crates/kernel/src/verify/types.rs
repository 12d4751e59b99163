//! The types that each statement takes and gives.

use super::require;
use crate::text::type_name;
use crate::{Access, Atomic, Binary, Cast, Compare, Index, Inst, Kernel, Op, Scalar, Space, Stmt, Type, Unary, Val};

/// The scalars that an operation takes.
#[derive(Clone, Copy)]
enum TypeClass {
    Any,
    /// With `Bool`, which is an integer of one bit.
    Integer,
    Float,
    /// What indices are computed in.
    Address,
    /// What the maths library has functions for.
    WideFloat,
}

fn expect(actual: Type, expected: impl Into<Type>) -> Result<(), String> {
    let expected = expected.into();
    require!(actual == expected, "{} stands where {} must", type_name(actual), type_name(expected));
    Ok(())
}

fn expect_class(ty: Type, class: TypeClass) -> Result<(), String> {
    let (belongs, name) = match class {
        TypeClass::Any => (true, "a scalar"),
        TypeClass::Integer => (!ty.scalar.is_float(), "an integer"),
        TypeClass::Float => (ty.scalar.is_float(), "a float"),
        TypeClass::Address => (matches!(ty.scalar, Scalar::I32 | Scalar::I64), "i32 or i64"),
        TypeClass::WideFloat => (matches!(ty.scalar, Scalar::F32 | Scalar::F64), "f32 or f64"),
    };
    require!(belongs && ty.lanes == 1, "{} stands where {name} must", type_name(ty));
    Ok(())
}

pub(super) fn check(kernel: &Kernel, stmt: &Stmt) -> Result<(), String> {
    let ty = |value: &Val| kernel.values[*value].ty;
    if let Some((access, true)) = kernel.access(stmt) {
        require!(kernel.memories[access.buffer.memory].space != Space::Input, "it writes an input");
    }
    match stmt {
        Stmt::Define(value) => check_instruction(kernel, &kernel.values[*value]),
        Stmt::Set(var, value) => expect(ty(value), kernel.vars[*var]),
        Stmt::Store(access, value) => check_access(kernel, access, ty(value)),
        Stmt::Copy { from, to, .. } => {
            let spaces = [from, to].map(|access| kernel.memories[access.buffer.memory].space);
            require!(spaces == [Space::Input, Space::Shared], "a copy goes from an input to LDS");
            require!(to.mask.is_none(), "a copy's destination has no mask");
            [from, to].into_iter().try_for_each(|access| check_access(kernel, access, access.buffer.scalar.into()))
        }
        Stmt::EndBatch
        | Stmt::AwaitCopies { .. }
        | Stmt::Barrier
        | Stmt::Fence
        | Stmt::Pin
        | Stmt::Interleave { .. } => Ok(()),
        Stmt::If { condition, .. } | Stmt::While { condition, .. } => expect(ty(condition), Scalar::Bool),
        Stmt::For { counter, count, .. } => {
            require!(kernel.values[*counter].op == Op::Counter, "what it counts with is no counter");
            expect_class(ty(count), TypeClass::Address)?;
            expect(ty(counter), ty(count))
        }
    }
}

fn check_index(kernel: &Kernel, index: &Index) -> Result<(), String> {
    let mut outcome = Ok(());
    index.each_symbol(&mut |value| {
        if outcome.is_ok() {
            outcome = expect_class(kernel.values[value].ty, TypeClass::Address);
        }
    });
    outcome
}

fn check_access(kernel: &Kernel, access: &Access, moved: Type) -> Result<(), String> {
    require!(access.buffer.scalar != Scalar::Bool, "a truth value is stored as a byte");
    if let Some(mask) = access.mask {
        expect(kernel.values[mask].ty, Scalar::Bool)?;
    }
    check_index(kernel, &access.index)?;
    expect(moved, access.buffer.scalar.vector(moved.lanes))
}

fn check_instruction(kernel: &Kernel, inst: &Inst) -> Result<(), String> {
    let result = inst.ty;
    let ty = |value: &Val| kernel.values[*value].ty;
    let all = |values: &[Val], expected: Type| values.iter().try_for_each(|value| expect(ty(value), expected));
    let arithmetic = |class, values: &[Val]| expect_class(result, class).and_then(|()| all(values, result));
    match &inst.op {
        Op::Constant(_) | Op::Counter => Err("a constant or a counter has no statement".into()),
        Op::Thread | Op::Workgroup => expect(result, Scalar::I32),
        Op::Index(index) => {
            check_index(kernel, index)?;
            expect_class(result, TypeClass::Address)
        }
        Op::NonNegative(index) => {
            check_index(kernel, index)?;
            expect(result, Scalar::Bool)
        }
        Op::Unary(Unary::LeadingZeros | Unary::PopCount, a) => arithmetic(TypeClass::Integer, &[*a]),
        Op::Unary(Unary::ApproxRcp | Unary::ApproxExp2 | Unary::ApproxLog2, a) => {
            expect(result, Scalar::F32)?;
            expect(ty(a), result)
        }
        Op::Unary(_, a) => arithmetic(TypeClass::Float, &[*a]),
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, a, b) if result == Scalar::F32.vector(2) => {
            all(&[*a, *b], result)
        }
        Op::Binary(op, a, b) => arithmetic(class_of_binary(*op), &[*a, *b]),
        Op::Fma(a, b, c) if result == Scalar::F32.vector(2) => all(&[*a, *b, *c], result),
        Op::Fma(a, b, c) => arithmetic(TypeClass::Float, &[*a, *b, *c]),
        Op::Compare(op, a, b) => {
            let class = match op {
                Compare::Eq | Compare::Ne | Compare::Lt | Compare::Le => TypeClass::Any,
                Compare::ULt | Compare::ULe => TypeClass::Integer,
                Compare::Unordered => TypeClass::Float,
            };
            expect_class(ty(a), class)?;
            expect(ty(b), ty(a))?;
            expect(result, Scalar::Bool)
        }
        Op::Select(condition, a, b) => {
            expect(ty(condition), Scalar::Bool)?;
            all(&[*a, *b], result)
        }
        Op::Cast(Cast::Bits, a) => {
            let bits = |ty: Type| ty.scalar.bits() * ty.lanes;
            require!(bits(ty(a)) == bits(result), "{} has another size", type_name(ty(a)));
            Ok(())
        }
        Op::Cast(_, a) => expect(result, result.scalar.vector(ty(a).lanes)),
        Op::Library(_, arguments) => arithmetic(TypeClass::WideFloat, arguments),
        Op::Vector(lanes) => {
            expect(result, result.scalar.vector(lanes.len() as u32))?;
            all(lanes, result.scalar.into())
        }
        Op::Extract(vector, lane) => {
            require!(*lane < ty(vector).lanes, "{} has no lane {lane}", type_name(ty(vector)));
            expect(result, ty(vector).scalar)
        }
        Op::Get(var) => expect(result, kernel.vars[*var]),
        Op::Load(access) => check_access(kernel, access, result),
        Op::LoadFragments(kind, access) => {
            let is_shared = kernel.memories[access.buffer.memory].space == Space::Shared;
            require!(is_shared && access.mask.is_none(), "fragments come from LDS, with no mask");
            check_access(kernel, access, result)?;
            expect(result, Scalar::I32.vector(kind.words()))
        }
        Op::Atomic(Atomic::CompareExchange, access, pair) => {
            require!(access.mask.is_none() && !result.scalar.is_float(), "it exchanges integers, with no mask");
            check_access(kernel, access, result)?;
            expect(ty(pair), result.scalar.vector(2))
        }
        Op::Atomic(op, access, a) => {
            require!(access.mask.is_none(), "an atomic has no mask");
            check_access(kernel, access, result)?;
            arithmetic(
                if matches!(op, Atomic::Add | Atomic::Exchange) { TypeClass::Any } else { TypeClass::Integer },
                &[*a],
            )
        }
        Op::ShuffleXor(a, _) => {
            expect(result, Scalar::I32)?;
            expect(ty(a), result)
        }
        Op::Shuffle(a, lane) => {
            expect(result, Scalar::I32)?;
            all(&[*a, *lane], result)
        }
        Op::Matrix(_, a, b, c) => {
            all(&[*a], Scalar::I32.vector(ty(a).lanes))?;
            all(&[*b], Scalar::I32.vector(ty(b).lanes))?;
            expect(result, ty(c))
        }
    }
}

fn class_of_binary(op: Binary) -> TypeClass {
    use Binary::*;
    match op {
        Add | Sub | Mul => TypeClass::Any,
        SDiv | UDiv | SRem | URem | And | Or | Xor | Shl | LShr | AShr | SMin | SMax | UMin | UMax => {
            TypeClass::Integer
        }
        _ => TypeClass::Float,
    }
}
