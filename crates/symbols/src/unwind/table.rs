//! A binary's `.eh_frame`.

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext, UnwindSection};
use object::{Object, ObjectSection};

use super::register;
use super::rule::Rule;
use super::term::{Base, Term};
use crate::{Binary, FileAddress};

pub struct Table {
    frames: Vec<u8>,
    /// `.eh_frame_hdr`. A static program may have none, and is then searched from the start.
    index: Vec<u8>,
    bases: BaseAddresses,
}

impl Table {
    pub fn load(binary: &Binary) -> Option<Self> {
        binary.with_elf(|elf| {
            let section =
                |name| elf.section_by_name(name).and_then(|it| Some((it.address(), it.data().ok()?.to_vec())));
            let ((frames_at, frames), (index_at, index)) =
                (section(".eh_frame")?, section(".eh_frame_hdr").unwrap_or_default());
            Some(Self {
                frames,
                index,
                bases: BaseAddresses::default().set_eh_frame(frames_at).set_eh_frame_hdr(index_at),
            })
        })
    }

    pub fn rule(&self, FileAddress(address): FileAddress) -> Option<Rule> {
        let frames = EhFrame::new(&self.frames, NativeEndian);
        let index = EhFrameHdr::new(&self.index, NativeEndian).parse(&self.bases, 8).ok();
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&frames, &self.bases, address, EhFrame::cie_from_offset),
            None => frames.fde_for_address(&self.bases, address, EhFrame::cie_from_offset),
        }
        .ok()?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&frames, &self.bases, &mut context, address).ok()?;

        let reduce = |expression: &gimli::UnwindExpression<usize>| Term::reduce(expression.get(&frames).ok()?, address);
        let term = |rule: &RegisterRule<usize>| match rule {
            RegisterRule::Offset(offset) => Term::new(Base::CallFrame, *offset).loaded(),
            RegisterRule::ValOffset(offset) => Some(Term::new(Base::CallFrame, *offset)),
            RegisterRule::Register(register) => Term::of_register(*register, 0),
            RegisterRule::Expression(expression) => reduce(expression)?.loaded(),
            RegisterRule::ValExpression(expression) => reduce(expression),
            _ => None,
        };
        let general = row.registers().filter(|(number, _)| usize::from(number.0) < register::INSTRUCTION);
        Some(Rule {
            call_frame: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Term::of_register(*register, *offset)?,
                CfaRule::Expression(expression) => reduce(expression)?,
            },
            return_address: match row.register(entry.cie().return_address_register()) {
                RegisterRule::Undefined => None,
                rule => Some(term(&rule)?),
            },
            saved: general.filter_map(|(number, rule)| Some((number.0 as u8, term(rule)?))).collect(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }
}
