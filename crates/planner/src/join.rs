//! Groups parts into functions.
//!
//! A jump from one part to another is a tail call if it lands where a function could start, and
//! otherwise shows that both parts are one function.

use disjoint::DisjointSet;

use crate::frames::part_at;
use crate::refusal::Refusal;
use crate::survey::Survey;

/// The parts of one function.
pub struct Group {
    /// The index of the part where calls enter.
    pub first: usize,
    /// The indexes of all its parts, sorted.
    pub parts: Vec<usize>,
    pub refusal: Option<Refusal>,
}

/// Which parts jump to a part's first byte.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Jumpers {
    None,
    One { part: usize, is_conditional: bool },
    Several,
}

/// The parts that are known to belong together.
pub fn join(survey: &Survey) -> DisjointSet {
    let parts = &survey.parts;
    let mut joined = DisjointSet::with_len(parts.len());
    let mut jumpers = vec![Jumpers::None; parts.len()];
    for crossing in &survey.crossings {
        let Some(to) = part_at(parts, crossing.target) else {
            continue;
        };
        if crossing.target != parts[to].code.start || !parts[to].starts_without_frame() {
            joined.join(crossing.from, to);
            continue;
        }
        jumpers[to] = match jumpers[to] {
            Jumpers::None => Jumpers::One {
                part: crossing.from,
                is_conditional: crossing.is_conditional,
            },
            Jumpers::One {
                part,
                is_conditional,
            } if part == crossing.from => Jumpers::One {
                part,
                is_conditional: is_conditional || crossing.is_conditional,
            },
            _ => Jumpers::Several,
        };
    }
    // The cold part of a function that has no frame starts as a function does. Only that
    // function reaches it, by a conditional jump.
    for (to, jumpers) in jumpers.into_iter().enumerate() {
        if let Jumpers::One {
            part,
            is_conditional: true,
        } = jumpers
            && !survey.may_be_entered(parts[to].code.start)
        {
            joined.join(part, to);
        }
    }
    joined
}

/// The functions of a file. A cold part that only exceptions reach, and that never leads back to
/// its function, is in none.
pub fn groups(survey: &Survey) -> Vec<Group> {
    let parts = &survey.parts;
    let joined = join(survey);
    let arrivals = arrivals(survey, &joined);

    let mut groups = Vec::new();
    for members in joined.sets() {
        let mut firsts = members.clone();
        firsts.retain(|&index| {
            parts[index].starts_without_frame() && arrivals[index].may_be_called()
        });
        if firsts.len() > 1 {
            firsts.retain(|&index| !arrivals[index].is_cold_case());
        }
        if let [first] = firsts[..] {
            let refusal = members.iter().find_map(|&index| parts[index].refusal);
            groups.push(Group {
                first,
                parts: members,
                refusal,
            });
        } else {
            // An exit in shared code could not say which function it ends.
            let refused = |first| Group {
                first,
                parts: vec![first],
                refusal: Some(Refusal::SharedCode),
            };
            groups.extend(firsts.into_iter().map(refused));
        }
    }
    groups.sort_by_key(|group| group.first);
    groups
}

/// How control arrives at a part.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    /// Its start is called, taken by an instruction, or jumped to by another function.
    is_called: bool,
    /// Its start is in data: in a jump table, or as a pointer to a function.
    is_in_data: bool,
    /// A part that it is joined with jumps to its start.
    has_jump_to_start: bool,
    /// A part with an indirect jump has a direct jump to its middle.
    has_jump_from_switch: bool,
}

impl Arrivals {
    fn may_be_called(self) -> bool {
        self.is_called || self.is_in_data || !self.has_jump_to_start
    }

    /// Whether it holds the cold cases of a `switch`, and is in data because a table leads to it.
    fn is_cold_case(self) -> bool {
        !self.is_called && self.has_jump_from_switch
    }
}

fn arrivals(survey: &Survey, joined: &DisjointSet) -> Vec<Arrivals> {
    let starts = survey.parts.iter().map(|part| part.code.start);
    let mut arrivals: Vec<Arrivals> = starts
        .map(|start| Arrivals {
            is_called: survey.called.contains(start) || survey.taken.contains(start),
            is_in_data: survey.may_be_entered(start),
            ..Arrivals::default()
        })
        .collect();
    for crossing in &survey.crossings {
        let Some(to) = part_at(&survey.parts, crossing.target) else {
            continue;
        };
        if crossing.target != survey.parts[to].code.start {
            arrivals[to].has_jump_from_switch |= survey.may_switch[crossing.from];
        } else if joined.is_joined(crossing.from, to) {
            arrivals[to].has_jump_to_start = true;
        } else {
            arrivals[to].is_called = true;
        }
    }
    arrivals
}
