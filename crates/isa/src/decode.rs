//! Hands each line of the disassembly to the unit that executes it.

use crate::descriptor::Descriptor;
use crate::family::Family;
use crate::listing::Line;
use crate::matrix::Matrix;
use crate::registers::{FIRST_AGPR, TRANSIT};
use crate::syntax::{Syntax, Value, split_mnemonic};
use crate::wave::Instruction;
use crate::{memory, scalar, vector};

/// An instruction, or the reason why it is not simulated.
pub(crate) type Decoded = Result<Instruction, String>;

/// The reason for a mnemonic that no table has.
pub(crate) const UNKNOWN: &str = "the simulator does not implement it";

/// The reason for an instruction with too few operands.
pub(crate) const MISSING: &str = "an operand is missing";

/// An instruction in its kernel.
pub(crate) struct Site<'a> {
    pub family: Family,
    pub descriptor: &'a Descriptor,
    pub image_address: u64,
    pub listing: &'a [Line],
    pub line: &'a Line,
}

impl Site<'_> {
    pub fn lanes(&self) -> usize {
        self.descriptor.lanes as usize
    }

    /// Parses an instruction, and checks that its vector registers are among those allocated.
    fn parse<'t>(&self, text: &'t str) -> Result<Syntax<'t>, String> {
        let syntax = Syntax::parse(text)?;
        let Descriptor { vgprs, agprs, .. } = *self.descriptor;
        for operand in &syntax.operands {
            if let Value::Vector { first, count } = operand.value
                && first + count > if first < FIRST_AGPR { vgprs } else { FIRST_AGPR + agprs }
            {
                return Err(format!("the descriptor allocates only {vgprs} VGPRs and {agprs} AGPRs"));
            }
        }
        Ok(syntax)
    }
}

/// An instruction's effect, if it has one.
pub(crate) fn instruction(site: &Site) -> Result<Option<Instruction>, String> {
    if scalar::does_nothing(split_mnemonic(&site.line.text).0, site) { Ok(None) } else { effect(site).map(Some) }
}

fn effect(site: &Site) -> Decoded {
    let text = &site.line.text;
    if let Some(instruction) = scalar::without_operands(split_mnemonic(text).0, site) {
        return instruction;
    }
    if let Some((first, second)) = text.split_once(" :: ") {
        let mut halves = [site.parse(first)?, site.parse(second)?];
        let instruction = vector::dual(&mut halves, site)?;
        return halves.iter().try_for_each(Syntax::finish).map(|()| instruction);
    }
    let mut syntax = site.parse(text)?;
    let mut words = syntax.mnemonic.split('_');
    let instruction = match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
        ("v", "mfma" | "smfmac" | "wmma" | "swmmac") => matrix(&mut syntax, site),
        ("v", _) => vector::decode(&mut syntax, site),
        ("s", "load" | "buffer") => memory::scalar::decode(&mut syntax),
        ("s", _) => scalar::decode(&mut syntax, site),
        ("ds", "permute" | "bpermute" | "swizzle") => vector::through_crossbar(&mut syntax, site),
        ("ds", _) => memory::ds::decode(&mut syntax, site),
        ("global" | "flat" | "scratch", _) => memory::flat::decode(&mut syntax, site),
        ("buffer", _) => memory::buffer::decode(&mut syntax, site),
        _ => Err(UNKNOWN.into()),
    }?;
    syntax.finish().map(|()| instruction)
}

fn matrix(syntax: &mut Syntax, site: &Site) -> Decoded {
    let matrix = Matrix::decode(syntax, site.family, site.lanes())?;
    Ok(Box::new(move |wave, workgroup| {
        matrix.execute(&mut wave.rows[..TRANSIT.into()]);
        workgroup.counters.matrix_instructions += 1;
        Ok(())
    }))
}
