//! A vector operation with its operands, and how several make one instruction.

use std::sync::Arc;

use super::dpp::Dpp;
use super::lookup;
use super::operand::{Destination, Place, Source};
use super::operation::{Loop, Type};
use super::plan::Plan;
use crate::decode::{Decoded, Site};
use crate::registers::{EXEC, TRANSIT};
use crate::wave::Instruction;

#[derive(Clone)]
pub(super) struct Alu {
    pub function: Arc<dyn Loop>,
    pub error: Option<Arc<dyn Loop>>,
    pub is_sum: bool,
    pub sources: Vec<Source>,
    pub destination: Option<Destination>,
    /// The lane masks that take the flags. SCC takes that of lane 0.
    pub flags: [Option<u8>; 2],
}

impl Alu {
    pub fn alone(self, site: &Site) -> Instruction {
        self.function.clone().compile(Plan::new(self, site.descriptor.mode))
    }

    /// An instruction that first gathers an operand from other lanes, if it has DPP.
    pub fn after(self, dpp: Option<Dpp>, site: &Site) -> Instruction {
        let writes_exec = self.flags.contains(&Some(EXEC));
        let operation = self.alone(site);
        let Some(dpp) = dpp else { return operation };
        Box::new(move |wave, workgroup| {
            let exec = wave.exec();
            let writing = dpp.gather(wave);
            wave.set_mask(EXEC, writing);
            operation(wave, workgroup)?;
            if !writes_exec {
                wave.set_mask(EXEC, exec);
            }
            Ok(())
        })
    }

    /// One instruction whose two parts both read their sources before either writes.
    pub fn together([mut first, second]: [Self; 2], site: &Site) -> Decoded {
        let spoils = |a: &Self, b: &Self| a.destination.is_some_and(|to| b.sources.iter().any(|from| from.reads(&to)));
        let parts = match first.destination {
            Some(_) if spoils(&first, &second) && !spoils(&second, &first) => vec![second, first],
            Some(destination) if spoils(&first, &second) => {
                first.destination = Some(destination.moved_to(Place::Rows(TRANSIT)));
                let ty = if destination.ty.bits() == 16 { Type::U16 } else { Type::U32 };
                let source = Source::of_field(TRANSIT, ty, destination.field);
                vec![
                    first,
                    second,
                    lookup("mov_b32", site.family)?.bind(vec![source], Some(destination.as_bits(ty)), false)?,
                ]
            }
            _ => vec![first, second],
        };
        let parts: Vec<_> = parts.into_iter().map(|part| part.alone(site)).collect();
        Ok(Box::new(move |wave, workgroup| parts.iter().try_for_each(|part| part(wave, workgroup))))
    }
}
