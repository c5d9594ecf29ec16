//! Finds the unwind [`Rule`] for an address, in a copy of a binary's `.eh_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};
use object::{Object, ObjectSection, ObjectSymbol, ReadRef};

use super::expr::{Base, Expr};
use super::rule::Rule;
use super::{arch, register};
use crate::elf::Elf;
use crate::{Binary, FileAddress};

/// Makes gimli keep its state in arrays, so that a lookup does not allocate.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// One binary's unwind information.
pub struct Table {
    /// `.eh_frame`.
    frames: Vec<u8>,
    /// `.eh_frame_hdr`. A static program may have none, and `frames` is then searched linearly.
    index: Vec<u8>,
    bases: BaseAddresses,
    address_mask: u64,
    /// The addresses and the rule of a signal trampoline that `frames` does not describe.
    signal_return: Option<(Range<u64>, Rule)>,
}

impl Table {
    #[expect(
        clippy::redundant_closure,
        reason = "only a closure takes any lifetime"
    )]
    pub fn load(binary: &Binary) -> Option<Self> {
        binary.with_elf(|elf| Self::new(elf))
    }

    /// From a whole file in memory, such as the vDSO.
    pub fn of_image(bytes: &[u8]) -> Option<Self> {
        Self::new(&Elf::parse(bytes).ok()?)
    }

    fn new<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<Self> {
        let section = |name| {
            elf.section_by_name(name)
                .and_then(|section| Some((section.address(), section.data().ok()?.to_vec())))
                .unwrap_or_default()
        };
        let (frames_at, frames) = section(".eh_frame");
        let (index_at, index) = section(".eh_frame_hdr");
        let signal_return = arch::signal_return().and_then(|(name, rule)| {
            let start = elf
                .dynamic_symbols()
                .find(|symbol| symbol.name() == Ok(name))?
                .address();
            Some((start.saturating_sub(1)..start.saturating_add(8), rule))
        });
        let bases = BaseAddresses::default()
            .set_eh_frame(frames_at)
            .set_eh_frame_hdr(index_at);
        (!frames.is_empty() || signal_return.is_some()).then(|| Self {
            frames,
            index,
            bases,
            address_mask: arch::address_mask(),
            signal_return,
        })
    }

    /// The rule for the instruction at `address`. `None` if there is none, or it is not supported.
    pub fn rule(&self, FileAddress(address): FileAddress) -> Option<Rule> {
        if let Some((addresses, rule)) = &self.signal_return
            && addresses.contains(&address)
        {
            return Some(rule.clone());
        }
        let mut frames = EhFrame::new(&self.frames, NativeEndian);
        frames.set_vendor(arch::VENDOR);
        let index = EhFrameHdr::new(&self.index, NativeEndian)
            .parse(&self.bases, 8)
            .ok();
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => {
                table.fde_for_address(&frames, &self.bases, address, EhFrame::cie_from_offset)
            }
            None => frames.fde_for_address(&self.bases, address, EhFrame::cie_from_offset),
        }
        .ok()?;
        let mut context = UnwindContext::<_, OnStack>::new_in();
        let row = entry
            .unwind_info_for_address(&frames, &self.bases, &mut context, address)
            .ok()?;

        let reduce = |expression: &gimli::UnwindExpression<usize>| {
            Expr::reduce(expression.get(&frames).ok()?, address)
        };
        let expr = |rule: &RegisterRule<usize>| match rule {
            RegisterRule::Offset(offset) => Expr::of(Base::Cfa, *offset)?.loaded(),
            RegisterRule::ValOffset(offset) => Expr::of(Base::Cfa, *offset),
            RegisterRule::Register(register) => Expr::of_register(*register, 0),
            RegisterRule::Expression(expression) => reduce(expression)?.loaded(),
            RegisterRule::ValExpression(expression) => reduce(expression),
            _ => None,
        };
        // A return address with no rule is still in its register, unless `DW_CFA_undefined` says otherwise.
        let link = entry.cie().return_address_register();
        let has_no_caller = || {
            [
                entry.cie().instructions(&frames, &self.bases),
                entry.instructions(&frames, &self.bases),
            ]
            .into_iter()
            .any(|mut all| {
                std::iter::from_fn(|| all.next().ok()?).any(|instruction| {
                    instruction == CallFrameInstruction::Undefined { register: link }
                })
            })
        };
        let general = row
            .registers()
            .filter(|(number, _)| usize::from(number.0) < register::INSTRUCTION);
        let rule = Rule {
            cfa: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Expr::of_register(*register, *offset)?
                }
                CfaRule::Expression(expression) => reduce(expression)?,
            },
            return_address: match row.register(link) {
                RegisterRule::Undefined if has_no_caller() => None,
                RegisterRule::Undefined | RegisterRule::SameValue => {
                    Some(arch::RETURN_ADDRESS_AT_ENTRY)
                }
                rule => Some(expr(&rule)?),
            },
            saved: general
                .filter_map(|(number, rule)| Some((number.0 as u8, expr(rule)?)))
                .collect(),
            is_signal_frame: entry.is_signal_trampoline(),
            is_plain: false,
            address_mask: self.address_mask,
        };
        Some(rule.detect_plain())
    }
}
