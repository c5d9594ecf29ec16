//! A table of [`Figure`]s with its marks and caveats. A view builds its sheet once, and both the text
//! and the page render that sheet, so they cannot disagree.

use std::io;

use crate::figure::{Figure, Mark};
use crate::screen::Screen;
use crate::table::Table;
use crate::units::RANGE_NOTE;

/// The figures of one function, request, thread or the like.
#[derive(Default)]
pub struct Line {
    pub name: String,
    /// What follows the name in parentheses, such as "span".
    pub qualifier: Option<String>,
    pub marks: Vec<Mark>,
    /// One for each of the sheet's headings.
    pub figures: Vec<Figure>,
}

impl Line {
    pub fn new(name: impl Into<String>, figures: impl IntoIterator<Item = Figure>) -> Self {
        Self {
            name: name.into(),
            figures: figures.into_iter().collect(),
            ..Self::default()
        }
    }

    fn label(&self) -> String {
        match &self.qualifier {
            Some(qualifier) => format!("{} ({qualifier})", self.name),
            None => self.name.clone(),
        }
    }
}

/// Lines of figures under common headings.
pub struct Sheet {
    /// The heading of the names, such as "function".
    pub subject: &'static str,
    pub headings: Vec<&'static str>,
    /// The headings of the columns to drop on a narrow terminal, in the order in which they go.
    pub optional: &'static [&'static str],
    pub lines: Vec<Line>,
    /// What to know of the figures, besides the meanings of marks and ranges.
    pub caveats: Vec<String>,
}

impl Sheet {
    pub fn new(
        subject: &'static str,
        headings: &[&'static str],
        lines: impl IntoIterator<Item = Line>,
    ) -> Self {
        Self {
            subject,
            headings: headings.into(),
            optional: &[],
            lines: lines.into_iter().collect(),
            caveats: Vec::new(),
        }
    }

    /// The meaning of each mark and of ranges, if any line has them, and then the caveats.
    pub fn notes(&self) -> Vec<String> {
        let mut marks = Vec::new();
        for mark in self.lines.iter().flat_map(|line| &line.marks) {
            if !marks.contains(&mark) {
                marks.push(mark);
            }
        }
        let meaning = |mark: &&Mark| format!("{} {}", mark.symbol, mark.meaning);
        let mut notes = Vec::from_iter(marks.iter().map(meaning));
        let mut figures = self.lines.iter().flat_map(|line| &line.figures);
        if figures.any(Figure::is_range) {
            notes.push(RANGE_NOTE.into());
        }
        notes.extend(self.caveats.iter().cloned());
        notes
    }

    pub fn print_table(&self, screen: &mut Screen) -> io::Result<()> {
        let headings = [self.headings.as_slice(), &["", self.subject]].concat();
        let mut table = Table::new(&headings, self.optional);
        for line in &self.lines {
            let marks = line.marks.iter().map(|mark| mark.symbol).collect();
            let figures = line.figures.iter().map(Figure::to_string);
            table.row(figures.chain([marks, line.label()]));
        }
        table.print(screen)
    }

    pub fn print_notes(&self, screen: &mut Screen) -> io::Result<()> {
        for note in self.notes() {
            screen.note(&format!("  {note}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_or_a_range_in_any_cell_is_explained_once() {
        let mark = Mark {
            symbol: '*',
            meaning: "muted",
        };
        let line = |raw_ns| Line {
            marks: vec![mark],
            ..Line::new("f", [Figure::count(1), Figure::estimate(100.0, raw_ns)])
        };
        let notes = |lines| Sheet::new("function", &["calls", "p99"], lines).notes();
        assert_eq!(notes([line(100.0), line(105.0)]), ["* muted"]);
        assert_eq!(notes([line(100.0), line(200.0)]), ["* muted", RANGE_NOTE]);
    }
}
