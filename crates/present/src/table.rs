//! Text tables. Figures are aligned to the right, and the name comes last, so that a long name does
//! not push the figures aside.

use std::io;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::names::fit;
use crate::screen::{Screen, printable};

/// Optional columns are dropped until names have this much room.
const PREFERRED_NAME_WIDTH: usize = 32;
/// Names get this much room even if lines then wrap.
const MIN_NAME_WIDTH: usize = 16;
const COLUMN_GAP: &str = "  ";

/// A table that is collected in memory, and then printed to fit the terminal.
pub struct Table<'a> {
    /// The last column holds the name.
    headings: Vec<&'a str>,
    /// The headings of the columns to drop on a narrow terminal, in the order in which they go.
    optional: &'static [&'static str],
    /// The first row holds the headings.
    rows: Vec<Vec<String>>,
}

/// A column of figures that will be printed.
struct Column {
    index: usize,
    width: usize,
}

/// The screen column at which names start.
fn name_offset(columns: &[Column]) -> usize {
    let widths = columns.iter().map(|column| COLUMN_GAP.len() + column.width);
    widths.sum::<usize>() + COLUMN_GAP.len()
}

impl<'a> Table<'a> {
    pub fn new(headings: &[&'a str], optional: &'static [&'static str]) -> Self {
        Self {
            headings: headings.to_vec(),
            optional,
            rows: vec![headings.iter().map(|&heading| heading.into()).collect()],
        }
    }

    /// Adds a row, which has a cell for each heading.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(
            cells
                .into_iter()
                .map(|cell| printable(&cell).into())
                .collect(),
        );
    }

    pub fn print(&self, screen: &mut Screen) -> io::Result<()> {
        let screen_width = screen.width.unwrap_or(usize::MAX);
        let columns = self.columns_that_fit(screen_width);
        let name_width = screen_width
            .saturating_sub(name_offset(&columns))
            .max(MIN_NAME_WIDTH);
        for (row_index, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for column in &columns {
                let cell = &row[column.index];
                line += COLUMN_GAP;
                line += &" ".repeat(column.width - cell.width());
                line += cell;
            }
            line += COLUMN_GAP;
            line += &fit(&row[self.name_index()], name_width);
            if row_index == 0 {
                screen.note(line.trim_end())?;
            } else {
                screen.line(line.trim_end())?;
            }
        }
        Ok(())
    }

    fn name_index(&self) -> usize {
        self.headings.len() - 1
    }

    fn width_of(&self, index: usize) -> usize {
        self.rows
            .iter()
            .map(|row| row[index].width())
            .max()
            .unwrap_or(0)
    }

    /// The columns that have any figure, less the optional ones that there is no room for.
    fn columns_that_fit(&self, screen_width: usize) -> Vec<Column> {
        let mut columns: Vec<_> = (0..self.name_index())
            .filter(|&index| self.rows[1..].iter().any(|row| !row[index].is_empty()))
            .map(|index| Column {
                index,
                width: self.width_of(index),
            })
            .collect();
        let name_width = self.width_of(self.name_index()).min(PREFERRED_NAME_WIDTH);
        for heading in self.optional {
            if name_offset(&columns) + name_width > screen_width {
                columns.retain(|column| self.headings[column.index] != *heading);
            }
        }
        columns
    }
}

/// Shortens `text` to at most `width` screen columns, with an ellipsis if anything is dropped.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut kept = String::new();
    // The ellipsis takes one column.
    let mut used = 1;
    for character in text.chars() {
        used += character.width().unwrap_or(0);
        if used > width {
            break;
        }
        kept.push(character);
    }
    kept + "…"
}
