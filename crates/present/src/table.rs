//! Tables of figures, with the name last so that a long one pushes nothing aside.

use std::io;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::screen::{Screen, printable};

/// Columns that a name may keep before figures give way.
const NAME_WIDTH: usize = 32;

pub struct Table<'a> {
    /// The last is the name's.
    headings: Vec<&'a str>,
    /// The columns to leave out of a narrow terminal, first to go first.
    optional: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl<'a> Table<'a> {
    pub fn new(headings: &[&'a str], optional: &'static [&'static str]) -> Self {
        Self {
            headings: headings.to_vec(),
            optional,
            rows: vec![headings.iter().map(|&it| it.into()).collect()],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(
            cells
                .into_iter()
                .map(|cell| printable(&cell).into())
                .collect(),
        );
    }

    pub fn print(&self, screen: &mut Screen) -> io::Result<()> {
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or(0)
        };
        let name = self.headings.len() - 1;
        // A column with no figure in it is left out.
        let in_use = |column: &usize| self.rows.iter().skip(1).any(|row| !row[*column].is_empty());
        let mut columns: Vec<_> = (0..name)
            .filter(in_use)
            .map(|column| (column, width(column)))
            .collect();
        let used = |columns: &[(usize, usize)]| {
            columns.iter().map(|column| column.1 + 2).sum::<usize>() + 2
        };
        let (room, name_width) = (
            screen.width.unwrap_or(usize::MAX),
            width(name).min(NAME_WIDTH),
        );
        for heading in self.optional {
            if used(&columns) + name_width > room {
                columns.retain(|column| self.headings[column.0] != *heading);
            }
        }
        for (index, row) in self.rows.iter().enumerate() {
            let figures = columns.iter().map(|&(column, width)| {
                format!(
                    "  {}{}",
                    " ".repeat(width - row[column].width()),
                    row[column]
                )
            });
            let line = format!(
                "{}  {}",
                figures.collect::<String>(),
                cut(&row[name], room.saturating_sub(used(&columns)).max(16))
            );
            if index == 0 {
                screen.note(line.trim_end())
            } else {
                screen.line(line.trim_end())
            }?;
        }
        Ok(())
    }
}

/// `text`, in at most `width` columns.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
