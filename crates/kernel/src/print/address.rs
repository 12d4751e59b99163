//! Prints index arithmetic and memory accesses, in 32 bits wherever the bounds allow.

use super::{NAME, Operand, Printer, instruction};
use crate::{Access, Atom, Index, Scalar, Space, Type};

/// Index arithmetic that later code can reuse.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Computed {
    Sum(Vec<(Atom, i64)>, i64, Scalar),
    Atom(Atom),
}

impl Printer<'_> {
    fn reused(&mut self, key: Computed, compute: impl FnOnce(&mut Self) -> Operand) -> Operand {
        if let Some(known) = self.indices.iter().rev().find_map(|scope| scope.get(&key)) {
            return known.clone();
        }
        let result = compute(self);
        self.indices.last_mut().expect("a scope is open").insert(key, result.clone());
        result
    }

    /// The index in the narrowest type that holds it.
    pub(super) fn natural_index(&mut self, index: &Index) -> Operand {
        self.index(index, index.natural_type())
    }

    /// The index modulo the range of `scalar`. Partial sums may wrap, since the whole is still right.
    pub(super) fn index(&mut self, index: &Index, scalar: Scalar) -> Operand {
        if scalar == Scalar::I64 && index.fits_32_bits() && index.as_constant().is_none() {
            let narrow = self.index(index, Scalar::I32);
            return self.resize(&narrow, scalar, index.min() < 0);
        }
        self.sum(index.terms(), index.offset(), scalar)
    }

    fn sum(&mut self, terms: &[(Atom, i64)], constant: i64, scalar: Scalar) -> Operand {
        let Some(((atom, factor), earlier)) = terms.split_last() else { return Operand::int(scalar, constant) };
        self.reused(Computed::Sum(terms.to_vec(), constant, scalar), |out| {
            let (a, op, b) = if constant != 0 {
                (out.sum(terms, 0, scalar), "add", Operand::int(scalar, constant))
            } else if !earlier.is_empty() {
                (out.sum(earlier, 0, scalar), "add", out.sum(&terms[earlier.len()..], 0, scalar))
            } else if *factor != 1 {
                (out.sum(&[(atom.clone(), 1)], 0, scalar), "mul", Operand::int(scalar, *factor))
            } else {
                let value = out.atom(atom);
                return out.resize(&value, scalar, matches!(atom, Atom::Symbol { min: ..0, .. }));
            };
            out.define(scalar, format_args!("{op} {a}, {}", b.name))
        })
    }

    fn atom(&mut self, atom: &Atom) -> Operand {
        let (op, dividend, divisor) = match atom {
            Atom::Symbol { value, .. } => return self.operand(*value),
            Atom::Quotient(x, divisor) => ("udiv", x, divisor),
            Atom::Remainder(x, divisor) => ("urem", x, divisor),
        };
        self.reused(Computed::Atom(atom.clone()), |out| {
            let dividend = out.natural_index(dividend);
            out.define(dividend.ty, format_args!("{op} {dividend}, {divisor}"))
        })
    }

    fn is_shared(&self, access: &Access) -> bool {
        self.kernel.memories[access.buffer.memory].space == Space::Shared
    }

    pub(super) fn alias_scopes(&self, access: &Access) -> &'static str {
        if self.has_copies && self.is_shared(access) { self.dialect.beside_copies() } else { "" }
    }

    /// The typed pointer to the memory of `access`, moved by each of the byte `offsets`.
    fn offset_pointer(&mut self, access: &Access, offsets: &[Operand]) -> String {
        let memory = access.buffer.memory;
        let (ty, mut name) = match self.is_shared(access) {
            true => ("ptr addrspace(3)", format!("@{NAME}_{memory}")),
            false => ("ptr addrspace(1)", format!("%{memory}")),
        };
        for offset in offsets.iter().filter(|offset| offset.name != "0") {
            name = self.untyped(format_args!("getelementptr inbounds i8, {ty} {name}, {offset}"));
        }
        format!("{ty} {name}")
    }

    /// The typed pointer for an access that is in range.
    pub(super) fn pointer(&mut self, access: &Access) -> String {
        let bytes = &access.index * access.buffer.scalar.bytes();
        let scalar = if self.is_shared(access) { Scalar::I32 } else { Scalar::I64 };
        // A constant that stands apart ends up in the instruction; both steps stay inside the memory.
        let variable = bytes.variable_part();
        let constant = if bytes.offset() > 0 && variable.min() >= 0 { bytes.offset() } else { 0 };
        let near = constant % self.dialect.offset_reach(self.is_shared(access));
        let far = if self.is_shared(access) { constant - near } else { 0 };
        let offset = self.unsigned_offset(&(bytes - near - far), scalar, None);
        let far = if far > 0 { self.dialect.far_offset(self, far) } else { Operand::int(scalar, 0) };
        self.offset_pointer(access, &[far, offset, Operand::int(scalar, near)])
    }

    /// The same where `mask` holds, and elsewhere the pointer to the first element.
    pub(super) fn pointer_or_start(&mut self, access: &Access, mask: &Operand) -> String {
        let offset = self.unsigned_offset(&(&access.index * access.buffer.scalar.bytes()), Scalar::I64, Some(mask));
        self.offset_pointer(access, &[offset])
    }

    /// A byte offset that is not negative where it is used, or zero where `mask` is false.
    fn unsigned_offset(&mut self, bytes: &Index, scalar: Scalar, mask: Option<&Operand>) -> Operand {
        let narrow = if bytes.max() <= u32::MAX.into() { Scalar::I32 } else { scalar };
        let mut offset = self.index(bytes, narrow);
        if let Some(mask) = mask {
            offset = self.define(narrow, format_args!("select {mask}, {offset}, {} 0", offset.ty));
        }
        self.resize(&offset, scalar, false)
    }

    pub(super) fn load(&mut self, access: &Access, ty: Type) -> Operand {
        let scopes = self.alias_scopes(access);
        let load = |out: &mut Self, pointer: String| {
            out.define(ty, format_args!("load {ty}, {pointer}, align {}{scopes}", ty.alignment()))
        };
        let plain = |out: &mut Self| {
            let pointer = out.pointer(access);
            load(out, pointer)
        };
        let Some(mask) = access.mask.map(|mask| self.operand(mask)) else { return plain(self) };
        let zero = instruction::constant(ty, 0);
        // A masked lane reads the first element instead, which needs no branch and so keeps loads together. That
        // would race with whoever writes it, and a vector might be longer than the whole array.
        let memory = self.kernel.memories[access.buffer.memory];
        let is_read_only = memory.space == Space::Input && !self.overlapping.contains(&access.buffer.memory);
        if is_read_only && memory.bytes >= ty.bytes() {
            let pointer = self.pointer_or_start(access, &mask);
            let value = load(self, pointer);
            return self.define(ty, format_args!("select {mask}, {value}, {zero}"));
        }
        let before = self.label.clone();
        let (value, from) = self.guarded(&mask, plain);
        self.define(ty, format_args!("phi {ty} [{}, %{from}], [{}, %{before}]", value.name, zero.name))
    }

    /// The pointer, ordering and alignment of an atomic, as the text before and after its operands.
    pub(super) fn atomic_access(&mut self, access: &Access) -> (String, &'static str, String) {
        let (scope, hints) = self.dialect.atomic_scope(self.is_shared(access));
        (self.pointer(access), scope, format!("align {}{hints}", access.buffer.scalar.bytes()))
    }
}
