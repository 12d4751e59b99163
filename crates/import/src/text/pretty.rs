//! The pretty forms of operations without regions. Nearly all are a list of operands and `name = value` pairs, a
//! dictionary, and types.

use super::{Draft, Parser, dialects};
use crate::error::Result;
use crate::limits::Nested;
use crate::syntax::{Attribute, Operation};

/// The attribute that a short name in an operation's pretty form stands for.
fn attribute_name<'a>(kind: &str, short: &'a str) -> &'a str {
    match (kind, short) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("transpose", "dims") => "permutation",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        ("broadcast", "sizes") => "broadcast_sizes",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "dims") => "dimensions",
        (_, "dim") => "dimension",
        (_, "sizes") => "slice_sizes",
        (_, "low") => "edge_padding_low",
        (_, "high") => "edge_padding_high",
        (_, "interior") => "interior_padding",
        (_, "type") => "fft_type",
        (_, "length") => "fft_length",
        (_, "distribution") => "rng_distribution",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        _ => short,
    }
}

impl Parser<'_> {
    pub(super) fn pretty(&mut self, op: &Operation, draft: &mut Draft) -> Result<()> {
        let kind = op.kind();
        match kind {
            "module" => return self.module(draft),
            "func" => return self.function(draft),
            "while" => return self.repeat(draft),
            "reduce" => return self.reduce(draft),
            "chlo.scan" => return self.scan(draft),
            "sdy.manual_computation" | "sdy.named_computation" => return self.computation(draft),
            "sdy.mesh" => {
                draft.set("sym_name", Attribute::text(&self.s.symbol()?));
                self.s.expect("=")?;
                draft.set("mesh", dialects::mesh(&mut self.s)?);
                return self.optional_dictionary(draft);
            }
            "constant" | "sdy.constant" | "chlo.constant" | "arith.constant" => return self.constant(draft),
            _ if !op.name.contains('.') && !matches!(kind, "return" | "call" | "unrealized_conversion_cast") => {
                return Err(self.s.error_at(self.s.position - kind.len(), format!("`{kind}` is no operation")));
            }
            _ => {}
        }

        if self.s.at("@") {
            draft.set(if kind == "call" { "callee" } else { "call_target_name" }, Attribute::text(&self.s.symbol()?));
        } else if kind == "composite" {
            draft.set("name", Attribute::text(&self.s.string()?));
        }
        if self.s.at("(") && !self.s.at("({") {
            self.list("(", ")", |this| this.item(kind, draft))?;
        }
        if self.s.at("%") || !matches!(self.s.peek_word(), "" | "loc") && !op.is_return() {
            self.item(kind, draft)?;
            while self.s.eat(",") {
                self.item(kind, draft)?;
            }
        }
        self.suffix(kind, draft)?;
        self.region_list(draft)?;
        self.optional_dictionary(draft)?;
        self.region_list(draft)?;
        self.signature(op, draft)
    }

    fn constant(&mut self, draft: &mut Draft) -> Result<()> {
        self.optional_dictionary(draft)?;
        let mut after = self.s;
        let value = self.attribute()?;
        // The value may be opaque, so its type is read once more.
        after.word().and_then(|_| after.skip_brackets()).and_then(|()| after.expect(":"))?;
        self.s = after;
        draft.results = vec![self.ty()?];
        draft.set("value", value);
        Ok(())
    }

    /// An operand, an enumerator of a comparison, or a named value.
    fn item(&mut self, kind: &str, draft: &mut Draft) -> Result<()> {
        if self.s.at("%") {
            draft.operands.push(self.operand()?);
            return Ok(());
        }
        let name = self.s.word().map_err(|_| self.s.expected("an operand"))?;
        if kind == "compare" {
            draft.set(
                if draft.operands.is_empty() { "comparison_direction" } else { "compare_type" },
                Attribute::text(name),
            );
            return Ok(());
        }
        self.s.expect("=")?;
        match name {
            "batching_dims" | "contracting_dims" => {
                let role = name.trim_end_matches("_dims");
                draft.set(&format!("lhs_{role}_dimensions"), self.bare_value()?);
                self.s.expect("x")?;
                draft.set(&format!("rhs_{role}_dimensions"), self.bare_value()?);
            }
            "format" => {
                for (letter, name) in [("e", "exponent_bits"), ("m", "mantissa_bits")] {
                    self.s.expect(letter)?;
                    draft.set(name, Attribute::Int(self.s.integer()?));
                }
            }
            "dim_numbers" => draft.set("dimension_numbers", self.convolution_roles()?),
            "window" => _ = self.nested(|this| this.list("{", "}", |this| this.item(kind, draft)))?,
            "out_sharding" => draft.set(name, dialects::sharding(&mut self.s)?),
            _ => draft.set(attribute_name(kind, name), self.bare_value()?),
        }
        Ok(())
    }

    /// What some operations have after their operands, with no comma.
    fn suffix(&mut self, kind: &str, draft: &mut Draft) -> Result<()> {
        match kind {
            "get_tuple_element" => {
                self.s.expect("[")?;
                draft.set("index", Attribute::Int(self.s.integer()?));
                self.s.expect("]")?;
            }
            "slice" => {
                let ranges = self.s.list("[", "]", |s| {
                    let start = s.integer()?;
                    s.expect(":")?;
                    Ok([start, s.integer()?, if s.eat(":") { s.integer()? } else { 1 }])
                })?;
                for (part, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
                    draft.set(name, Attribute::ints(ranges.iter().map(|range| range[part])));
                }
            }
            "sdy.sharding_constraint" | "sdy.reshard" => draft.set("sharding", dialects::sharding(&mut self.s)?),
            _ if kind.starts_with("sdy.") && kind != "sdy.return" => {
                // Shardy's collectives name their axes before the operand. They follow from the shardings.
                if draft.operands.is_empty() {
                    self.s.skip_brackets()?;
                    self.item(kind, draft)?;
                }
                if !self.s.peek_word().is_empty() {
                    self.item(kind, draft)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A function's type, or as few types as determine the rest.
    fn signature(&mut self, op: &Operation, draft: &mut Draft) -> Result<()> {
        let passes_on = op.is_return() || op.kind() == "optimization_barrier";
        if passes_on && draft.operands.is_empty() {
            return Ok(());
        }
        self.s.expect(":")?;
        if self.s.at("(") {
            return self.functional_type(draft);
        }
        let start = self.s.start();
        let mut types = self.type_list()?;
        let arrow = self.s.eat("->") || self.s.eat_word("to");
        if arrow || passes_on {
            self.check_operands(start, &draft.operands, &types)?;
        }
        draft.results = match op.kind() {
            _ if arrow => self.result_types()?,
            "optimization_barrier" => types,
            _ if passes_on || op.kind() == "sdy.sharding_group" => Vec::new(),
            _ => types.split_off(types.len() - 1),
        };
        Ok(())
    }
}
