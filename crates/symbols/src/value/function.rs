//! A function's parameters, and where each one is at the function's first instruction.
//!
//! A location list that covers that instruction is believed, because an optimizer may have changed how
//! a function is called. Unoptimized code only names a slot in the frame, which the prologue has yet to
//! fill. There the calling convention answers, unless something shows that it was changed.

use gimli::{AttributeValue, Expression, Operation};

use super::convention::{Abi, Convention, Machine, Passing, Place};
use super::entry::{DebugInfo, Entry};
use super::error::ValueError;
use super::types::Type;
use crate::FileAddress;
use crate::dwarf::Reader;

/// GCC puts one of these in the symbol of a copy whose parameters differ from the source's.
const CLONE_MARKS: [&str; 3] = [".isra", ".constprop", ".part"];

pub struct Parameter<'a> {
    /// Its name, or else `argN`.
    pub name: String,
    pub kind: Type<'a>,
    /// The parameter's entry in this copy of the function, if that entry has a location.
    located: Option<Entry<'a>>,
}

/// One compiled copy of a function.
pub struct Function<'a> {
    entry: Entry<'a>,
    start: FileAddress,
    machine: Machine,
    abi: Abi,
    is_clone: bool,
    /// In the source's order. C++'s `this` is the first.
    pub parameters: Vec<Parameter<'a>>,
}

impl<'a> Function<'a> {
    /// `None` if the debug information lacks the function, or has only lines and no types.
    pub fn find(
        info: &'a DebugInfo,
        machine: Machine,
        start: FileAddress,
        symbol: &str,
    ) -> Option<Self> {
        let (unit, entry) = info.units().find_map(|unit| {
            if !unit
                .ranges()
                .iter()
                .any(|range| (range.begin..range.end).contains(&start.0))
            {
                return None;
            }
            let starts_here =
                |entry: &Entry| entry.ranges().iter().any(|range| range.begin == start.0);
            let entry = unit
                .descendants(&[gimli::DW_TAG_subprogram])
                .find(starts_here)?;
            Some((unit, entry))
        })?;
        let language = unit.own(gimli::DW_AT_language);
        let parameters = parameters_of(&entry);
        let has_types = !parameters.is_empty()
            || entry.attribute(gimli::DW_AT_type).is_some()
            || unit
                .descendants(&[gimli::DW_TAG_formal_parameter])
                .next()
                .is_some();
        if !has_types || language == Some(AttributeValue::Language(gimli::DW_LANG_Mips_Assembler)) {
            return None;
        }
        Some(Self {
            abi: abi_of(language, &entry),
            is_clone: CLONE_MARKS.iter().any(|mark| symbol.contains(mark)),
            entry,
            start,
            machine,
            parameters,
        })
    }

    pub fn returned(&self) -> Type<'a> {
        Type::of(&self.entry)
    }

    pub fn is_variadic(&self) -> bool {
        let is_ellipsis = |child: Entry| child.tag == gimli::DW_TAG_unspecified_parameters;
        self.entry
            .with_origins()
            .any(|entry| entry.children().any(is_ellipsis))
    }

    /// Where the parameter with this index is. `None` if it is in several registers.
    pub fn place(&self, index: usize) -> Result<Option<Place>, ValueError> {
        let parameter = &self.parameters[index];
        let Some(located) = &parameter.located else {
            return Err(ValueError::OptimizedOut(parameter.name.clone()));
        };
        let expression = self.location_at_entry(located);
        // GCC describes a dropped parameter by what the caller would have passed.
        let operations = expression
            .clone()
            .and_then(|expression| self.operations(expression));
        if let Some([Operation::ParameterRef { .. }, ..]) = operations.as_deref() {
            return Err(ValueError::OptimizedOut(parameter.name.clone()));
        }
        let stated = expression.and_then(|expression| self.place_of(expression));
        // A single location need not hold before the prologue has run.
        let is_single = matches!(
            located.own(gimli::DW_AT_location),
            Some(AttributeValue::Exprloc(_))
        );
        let prefers_convention =
            is_single && self.abi == Abi::C && self.entry.is(gimli::DW_AT_external);
        if stated.is_some() && !prefers_convention {
            return Ok(stated);
        }
        let conventional = self.convention_after(index).and_then(|mut convention| {
            let passing = self.passing(&convention, parameter)?;
            Some(convention.place(passing))
        });
        conventional
            .or(stated.map(Some))
            .ok_or_else(|| ValueError::UnknownLocation(parameter.name.clone()))
    }

    /// Where a variadic function's argument with this index is, if all the unnamed ones are integers.
    pub fn place_of_unnamed(&self, index: usize) -> Option<Place> {
        let mut convention = self.convention_after(self.parameters.len())?;
        (self.parameters.len()..=index)
            .map(|_| convention.place(Passing::WORD))
            .last()?
    }

    /// The convention once it has placed `count` parameters. `None` if the function may not follow it.
    fn convention_after(&self, count: usize) -> Option<Convention> {
        let stated = self.entry.attribute(gimli::DW_AT_calling_convention);
        let is_normal = stated
            .is_none_or(|stated| stated == AttributeValue::CallingConvention(gimli::DW_CC_normal));
        // A Rust closure or async block takes its captures first, and no parameter stands for them.
        let is_closure = self.entry.name().is_some_and(|name| name.starts_with('{'));
        if self.is_clone || is_closure || !is_normal {
            return None;
        }
        let is_exported = self.abi != Abi::Rust && self.entry.is(gimli::DW_AT_external);
        let mut convention = Convention::new(self.machine, self.abi, &self.returned())?;
        for parameter in &self.parameters[..count] {
            // LLVM drops the unused parameters of a local function, and keeps its name.
            if parameter.located.is_none() && !is_exported {
                return None;
            }
            convention.place(self.passing(&convention, parameter)?);
        }
        Some(convention)
    }

    fn passing(&self, convention: &Convention, parameter: &Parameter) -> Option<Passing> {
        if self.abi != Abi::Other {
            return convention.passing(&parameter.kind);
        }
        // Fortran's slot in the frame holds the argument's address.
        let expression = self.location_at_entry(parameter.located.as_ref()?)?;
        let is_by_address = matches!(
            self.operations(expression)?[..],
            [Operation::FrameOffset { .. }, Operation::Deref { .. }]
        );
        is_by_address.then_some(Passing::ByAddress)
    }

    fn location_at_entry(&self, parameter: &Entry) -> Option<Expression<Reader>> {
        let location = parameter.own(gimli::DW_AT_location)?;
        if let AttributeValue::Exprloc(expression) = location {
            return Some(expression);
        }
        let mut list = parameter
            .dwarf()
            .attr_locations(&parameter.unit, location)
            .ok()??;
        std::iter::from_fn(|| list.next().ok()?)
            .find(|entry| (entry.range.begin..entry.range.end).contains(&self.start.0))
            .map(|entry| entry.data)
    }

    fn operations(&self, expression: Expression<Reader>) -> Option<Vec<Operation<Reader>>> {
        let mut operations = expression.operations(self.entry.unit.encoding());
        std::iter::from_fn(|| operations.next().transpose())
            .collect::<Result<_, _>>()
            .ok()
    }

    /// The place that `expression` names, if it is one that a caller fills.
    fn place_of(&self, expression: Expression<Reader>) -> Option<Place> {
        let argument = |register: &gimli::Register| {
            self.machine
                .argument_registers()
                .contains(&register.0)
                .then_some(register.0)
        };
        match &self.operations(expression)?[..] {
            [Operation::Register { register }] => Some(Place::Register(argument(register)?)),
            [
                Operation::RegisterOffset {
                    register, offset, ..
                },
            ] => Some(Place::Memory {
                register: argument(register)?,
                offset: *offset,
            }),
            [Operation::EntryValue { expression }, Operation::StackValue] => {
                match &self.operations(Expression(expression.clone()))?[..] {
                    [Operation::Register { register }] => {
                        Some(Place::Register(argument(register)?))
                    }
                    _ => None,
                }
            }
            [
                Operation::FrameOffset {
                    offset: offset @ 0..,
                },
            ] => {
                let base = self.entry.own(gimli::DW_AT_frame_base)?.exprloc_value()?;
                let is_cfa = matches!(self.operations(base)?[..], [Operation::CallFrameCFA]);
                is_cfa.then(|| self.machine.above_cfa(*offset))
            }
            _ => None,
        }
    }
}

fn abi_of(language: Option<AttributeValue<Reader>>, function: &Entry) -> Abi {
    let Some(AttributeValue::Language(language)) = language else {
        return Abi::Other;
    };
    match language {
        // A function whose name is not mangled is meant to be called from C.
        gimli::DW_LANG_Rust if function.attribute(gimli::DW_AT_linkage_name).is_none() => Abi::C,
        gimli::DW_LANG_Rust => Abi::Rust,
        gimli::DW_LANG_C
        | gimli::DW_LANG_C89
        | gimli::DW_LANG_C99
        | gimli::DW_LANG_C11
        | gimli::DW_LANG_C17
        | gimli::DW_LANG_C_plus_plus
        | gimli::DW_LANG_C_plus_plus_03
        | gimli::DW_LANG_C_plus_plus_11
        | gimli::DW_LANG_C_plus_plus_14
        | gimli::DW_LANG_C_plus_plus_17
        | gimli::DW_LANG_C_plus_plus_20 => Abi::C,
        _ => Abi::Other,
    }
}

/// The entries of a function's parameters, with those of a C++ parameter pack.
fn parameter_entries<'a>(function: &Entry<'a>) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    for child in function.children() {
        match child.tag {
            gimli::DW_TAG_GNU_formal_parameter_pack => entries.extend(child.children()),
            _ => entries.push(child),
        }
    }
    entries.retain(|entry| entry.tag == gimli::DW_TAG_formal_parameter);
    entries
}

/// A copy of a function may omit and reorder parameters, so its abstract origin gives the list.
fn parameters_of<'a>(function: &Entry<'a>) -> Vec<Parameter<'a>> {
    let concrete = parameter_entries(function);
    let abstract_function = function
        .with_origins()
        .find(|entry| entry.own(gimli::DW_AT_abstract_origin).is_none());
    let mut parameters = Vec::new();
    for declared in parameter_entries(abstract_function.as_ref().unwrap_or(function)) {
        let copy = concrete
            .iter()
            .find(|copy| copy.with_origins().any(|origin| origin == declared));
        // GCC declares hidden parameters of constructors and destructors that most copies do not take.
        if copy.is_none() && !parameters.is_empty() && declared.is(gimli::DW_AT_artificial) {
            continue;
        }
        parameters.push(Parameter {
            name: declared
                .name()
                .unwrap_or_else(|| format!("arg{}", parameters.len() + 1)),
            kind: Type::of(&declared),
            located: copy
                .filter(|copy| copy.own(gimli::DW_AT_location).is_some())
                .cloned(),
        });
    }
    parameters
}
