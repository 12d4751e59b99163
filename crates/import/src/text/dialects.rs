//! The attributes of StableHLO and Shardy.

use ir::BinaryOp;

use super::{Entries, Parser, Scanner};
use crate::error::{Result, ensure, invalid};
use crate::limits;
use crate::syntax::{Attribute, Attributes, AxisName, Mesh, NamedSharding};

/// Spreads the fields of dimension numbers and the like among an operation's attributes, as VHLO has them.
pub(super) fn flatten(entries: Entries) -> Attributes {
    let mut flat = Entries::new();
    for (name, value) in entries {
        match (&*name, &value) {
            (
                "dimension_numbers" | "dot_dimension_numbers" | "scatter_dimension_numbers" | "algorithm",
                Attribute::Dictionary(fields),
            ) => {
                flat.extend_from_slice(fields.entries());
            }
            ("channel_handle", Attribute::Dictionary(fields)) => {
                flat.extend(fields.get("handle").map(|id| ("channel_id".into(), id.clone())))
            }
            _ => flat.push((name, value)),
        }
    }
    flat.into_iter().collect()
}

impl Parser<'_> {
    /// What follows `#name`, in angle brackets.
    pub(super) fn dialect_attribute(&mut self, name: &str) -> Result<Attribute> {
        let (dialect, kind) = name.split_once('.').unwrap_or((name, ""));
        match (if dialect == "mhlo" { "stablehlo" } else { dialect }, kind) {
            ("stablehlo" | "chlo", "") => {
                self.s.expect("<")?;
                self.s.word()?;
                let enumerator = self.bare_value()?;
                self.s.expect(">").map(|()| enumerator)
            }
            ("stablehlo", "dot" | "gather" | "scatter" | "dot_algorithm" | "channel_handle") => self.fields(),
            ("stablehlo", "output_operand_alias") => self.fields(),
            ("stablehlo", "conv") => {
                self.s.expect("<")?;
                if self.s.eat_word("raw") {
                    return self.fields_from("");
                }
                let roles = self.convolution_roles()?;
                self.s.expect(">").map(|()| roles)
            }
            ("stablehlo", "replica_group_mesh_axes" | "axis_ref" | "sub_axis_info" | "mesh" | "mesh_axis") => {
                let fields = self.fields_or_part(kind)?;
                mesh_attribute(kind, fields.as_dictionary()?)
            }
            ("sdy", "mesh") => mesh(&mut self.s),
            ("sdy", "sharding") => sharding(&mut self.s),
            ("sdy", "sharding_per_value") => {
                self.s.expect("<")?;
                let list = shardings(&mut self.s)?;
                self.s.expect(">").map(|()| list)
            }
            ("sdy", "") if self.s.eat("<manual_axes") => {
                let names = manual_axes(&mut self.s)?;
                self.s.expect(">").map(|()| names)
            }
            _ => self.s.skip_brackets().map(|()| Attribute::Opaque),
        }
    }

    /// As [`Self::fields`], where a part of an axis may be written `(before)size`.
    fn fields_or_part(&mut self, kind: &str) -> Result<Attribute> {
        if kind != "axis_ref" {
            return self.fields();
        }
        let fields = self.list("<", ">", |this| {
            let name = this.s.word()?;
            this.s.expect("=")?;
            Ok((
                name,
                if this.s.at("(") { Attribute::ints(<[i64; 2]>::from(part(&mut this.s)?)) } else { this.bare_value()? },
            ))
        })?;
        Ok(Attribute::Dictionary(fields.into_iter().collect()))
    }

    /// `[b, 0, f]x[0, i, o]->[b, 0, f]`.
    pub(super) fn convolution_roles(&mut self) -> Result<Attribute> {
        let mut fields = Vec::new();
        let data = [("b", "batch"), ("f", "feature")];
        let kernel = [("o", "output_feature"), ("i", "input_feature")];
        for (before, array, letters) in [("", "input", data), ("x", "kernel", kernel), ("->", "output", data)] {
            self.s.expect(before)?;
            let start = self.s.start();
            let labels = self.s.list("[", "]", |s| if s.peek_word().is_empty() { s.number() } else { s.word() })?;
            limits::RANK.check(labels.len())?;
            let place = |label: &str| {
                let place = labels.iter().position(|each| *each == label).map(|place| place as i64);
                place.ok_or_else(|| self.s.error_at(start, format!("the {array} has no dimension `{label}`")))
            };
            for (letter, role) in letters {
                fields.push((format!("{array}_{role}_dimension"), Attribute::Int(place(letter)?)));
            }
            let spatial: Vec<i64> =
                (0..labels.len() - 2).map(|number| place(&number.to_string())).collect::<Result<_>>()?;
            fields.push((format!("{array}_spatial_dimensions"), Attribute::ints(spatial)));
        }
        Ok(Attribute::Dictionary(fields.into_iter().collect()))
    }
}

/// StableHLO's own spelling of meshes, for the groups of collectives.
fn mesh_attribute(kind: &str, fields: &Attributes) -> Result<Attribute> {
    Ok(match kind {
        "sub_axis_info" => Attribute::ints([fields.int("pre_size")?, fields.int("size")?]),
        "axis_ref" => {
            let part = fields.list::<i64>("sub_axis_info")?.first_chunk().map(|&[before, size]| (before, size));
            Attribute::Axis(AxisName { name: fields.text("name")?.into(), part }.into())
        }
        "mesh_axis" => Attribute::Dictionary(fields.clone()),
        "mesh" => {
            limits::RANK.check(fields.array("axes")?.len())?;
            let axis = |axis: &Attribute| {
                axis.as_dictionary().and_then(|axis| Ok((axis.text("name")?.into(), axis.int("size")?)))
            };
            Attribute::Mesh(
                Mesh {
                    axes: fields.array("axes")?.iter().map(axis).collect::<Result<_>>()?,
                    devices: fields.list("device_ids")?,
                }
                .into(),
            )
        }
        _ => Attribute::MeshGroups((fields.require("mesh")?.clone(), Attribute::axes(fields.array("axes")?)?).into()),
    })
}

/// `<["x"=2, "y"=2], device_ids=[...]>`.
pub(super) fn mesh(s: &mut Scanner) -> Result<Attribute> {
    s.expect("<")?;
    let axes = s.list("[", "]", |s| {
        let name = s.string()?;
        s.expect("=")?;
        Ok((name.into(), s.integer()?))
    })?;
    limits::RANK.check(axes.len())?;
    let mut devices = Vec::new();
    if s.eat(",") {
        s.expect_word("device_ids")?;
        s.expect("=")?;
        devices = s.list("[", "]", Scanner::integer)?;
    }
    s.expect(">").map(|()| Attribute::Mesh(Mesh { axes, devices }.into()))
}

fn part(s: &mut Scanner) -> Result<(i64, i64)> {
    s.expect("(")?;
    let before = s.integer()?;
    s.expect(")")?;
    Ok((before, s.integer()?))
}

/// `{"x", "y":(1)2, ?}`, and whether it has the question mark.
fn axes(s: &mut Scanner) -> Result<(Vec<AxisName>, bool)> {
    let entries = s.list("{", "}", |s| {
        if s.eat("?") {
            return Ok(None);
        }
        let name = s.string()?.into();
        Ok(Some(AxisName { name, part: if s.eat(":") { Some(part(s)?) } else { None } }))
    })?;
    limits::RANK.check(entries.len())?;
    let open = entries.iter().any(Option::is_none);
    Ok((entries.into_iter().flatten().collect(), open))
}

/// `<@mesh, [{"x"}, {?}p1], replicated={"y"}, unreduced={"z"}>`.
pub(super) fn sharding(s: &mut Scanner) -> Result<Attribute> {
    s.expect("<")?;
    let mesh = if s.eat_word("mesh") { mesh(s)? } else { Attribute::text(&s.symbol()?) };
    s.expect(",")?;
    let dims = s.list("[", "]", |s| {
        let axes = axes(s)?;
        let priority = s.peek_word();
        s.eat(priority);
        Ok(axes)
    })?;
    limits::RANK.check(dims.len())?;
    let mut sharding = NamedSharding { mesh, dims, unreduced: Vec::new(), reduction: BinaryOp::Add };
    while s.goes_on(">", false)? {
        let key = s.word()?;
        ensure!(matches!(key, "replicated" | "unreduced"), "a sharding has no field `{key}`");
        s.expect("=")?;
        let reduction = s.peek_word();
        s.eat(reduction);
        let (axes, _) = axes(s)?;
        if key == "unreduced" {
            sharding.unreduced = axes;
            sharding.reduction = match reduction {
                "" | "sum" => BinaryOp::Add,
                "max" => BinaryOp::Max,
                "min" => BinaryOp::Min,
                other => return Err(invalid!("`{other}` is no reduction")),
            };
        }
    }
    Ok(Attribute::Sharding(sharding.into()))
}

pub(super) fn shardings(s: &mut Scanner) -> Result<Attribute> {
    Ok(Attribute::Array(s.list("[", "]", sharding)?.into()))
}

pub(super) fn manual_axes(s: &mut Scanner) -> Result<Attribute> {
    Ok(Attribute::Array(s.list("{", "}", |s| Ok(Attribute::text(&s.string()?)))?.into()))
}
