//! Lays out `top`'s panels in the room that the terminal has, and keeps the user's place in them.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Size};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use taillight_analysis::live::{History, Interval, Overview};
use taillight_present::printable;
use taillight_present::views::top::{self, Panel, PanelKind, Usage};

const PANELS: usize = PanelKind::ALL.len();
/// How many warnings and hints are shown under the panels. `?` shows them all.
const MOST_NOTES: usize = 2;
/// For how many intervals a message replaces the list of keys on the last line.
const MESSAGE_INTERVALS: u32 = 5;
/// How far PageUp and PageDown move.
const SCROLL_LINES: usize = 10;

const KEYS: &str = "↑↓ Tab choose   Enter open   s save   ? warnings   q quit";
const PAGE_KEYS: &str = "↑↓ scroll   Esc back   s save   q quit";

/// A row of a panel.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct RowPosition {
    /// An index in [`PanelKind::ALL`].
    panel: usize,
    row: usize,
}

/// Scrollable text that is shown in place of the panels.
struct Page {
    /// As it was when the page was opened, so that the text does not change while the user reads it.
    overview: Overview,
    content: PageContent,
    /// How many lines have been scrolled off the top.
    first_line: usize,
}

#[derive(Clone, Copy)]
enum PageContent {
    /// The callers or causes of one row.
    Details(RowPosition),
    /// All the warnings and hints.
    Notes,
}

struct Message {
    text: String,
    intervals_left: u32,
}

#[derive(Default)]
pub struct Dashboard {
    history: History,
    /// `None` during the first interval.
    overview: Option<Overview>,
    usage: Usage,
    chosen: RowPosition,
    /// How many rows each panel had when it was last drawn.
    row_counts: [usize; PANELS],
    page: Option<Page>,
    message: Option<Message>,
}

impl Dashboard {
    pub fn add(&mut self, interval: Interval, usage: Usage) {
        self.history.push(interval);
        self.overview = self.history.overview();
        self.usage = usage;
        self.message.take_if(|message| {
            message.intervals_left -= 1;
            message.intervals_left == 0
        });
    }

    /// Shows `text` on the last line for a few intervals.
    pub fn show_message(&mut self, text: &str) {
        self.message = Some(Message {
            text: printable(text).into(),
            intervals_left: MESSAGE_INTERVALS,
        });
    }

    /// Moves the chosen row, or opens, scrolls or closes a page.
    ///
    /// [`Self::draw`] must run between any two keys, and after [`Self::add`]. It updates the panels' row
    /// counts, and clamps the chosen row and the page's scroll position to what exists.
    pub fn handle_key(&mut self, key: KeyCode) {
        if let Some(page) = &mut self.page {
            let line = &mut page.first_line;
            match key {
                KeyCode::Down | KeyCode::Char('j') => *line += 1,
                KeyCode::Up | KeyCode::Char('k') => *line = line.saturating_sub(1),
                KeyCode::PageDown => *line += SCROLL_LINES,
                KeyCode::PageUp => *line = line.saturating_sub(SCROLL_LINES),
                KeyCode::Esc | KeyCode::Enter | KeyCode::Left | KeyCode::Backspace => {
                    self.page = None
                }
                _ => {}
            }
            return;
        }
        let RowPosition { panel, row } = self.chosen;
        let rows = self.row_counts[panel];
        match key {
            KeyCode::Down | KeyCode::Char('j') if row + 1 < rows => self.chosen.row += 1,
            KeyCode::Down | KeyCode::Char('j') | KeyCode::Tab => self.move_panels(1),
            KeyCode::Up | KeyCode::Char('k') if row > 0 => self.chosen.row -= 1,
            KeyCode::Up | KeyCode::Char('k') | KeyCode::BackTab => self.move_panels(PANELS - 1),
            KeyCode::PageDown => self.chosen.row += SCROLL_LINES,
            KeyCode::PageUp => self.chosen.row = row.saturating_sub(SCROLL_LINES),
            KeyCode::Enter | KeyCode::Right if row < rows => {
                self.open(PageContent::Details(self.chosen))
            }
            KeyCode::Char('?') => self.open(PageContent::Notes),
            _ => {}
        }
    }

    /// Chooses the first row of the panel that is `step` further down, wrapping round at the bottom.
    fn move_panels(&mut self, step: usize) {
        self.chosen = RowPosition {
            panel: (self.chosen.panel + step) % PANELS,
            row: 0,
        };
    }

    fn open(&mut self, content: PageContent) {
        self.page = self.history.overview().map(|overview| Page {
            overview,
            content,
            first_line: 0,
        });
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let layout = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]);
        let [body, footer] = layout.areas(frame.area());
        let (lines, keys) = match &mut self.page {
            Some(page) => (page.lines(body.as_size()), PAGE_KEYS),
            None => (self.lines(body.as_size()), KEYS),
        };
        frame.render_widget(Text::from(lines), body);
        let last_line = match &self.message {
            Some(message) => Line::from(message.text.as_str()).bold(),
            None => Line::from(keys).dim(),
        };
        frame.render_widget(last_line, footer);
    }

    /// The panels as plain text, to print after the screen has closed. Empty before the first interval.
    pub fn as_text(&mut self, size: Size) -> Vec<String> {
        if self.overview.is_none() {
            return Vec::new();
        }
        let lines = self.lines(size).into_iter();
        Vec::from_iter(lines.map(|line| line.to_string().trim_end().into()))
    }

    fn lines(&mut self, size: Size) -> Vec<Line<'static>> {
        let Some(overview) = &self.overview else {
            return vec!["Recording the first second…".into()];
        };
        let width = usize::from(size.width);
        let [title, cost] = top::header(overview, self.usage);
        let mut lines = vec![Line::from(title).bold(), Line::from(cost)];
        let mut notes = top::notes(overview);
        notes.truncate(MOST_NOTES);

        let panels = PanelKind::ALL.map(|kind| top::panel(overview, kind, width));
        self.row_counts = panels.each_ref().map(|panel| panel.rows.len());
        let last_row = self.row_counts[self.chosen.panel].saturating_sub(1);
        self.chosen.row = self.chosen.row.min(last_row);
        let room = usize::from(size.height).saturating_sub(lines.len() + PANELS + notes.len());
        let heights = panel_heights(room, self.row_counts, self.chosen.panel);
        for (index, panel) in panels.into_iter().enumerate() {
            let chosen_row = (index == self.chosen.panel).then_some(self.chosen.row);
            add_panel(&mut lines, panel, heights[index], chosen_row, width);
        }
        lines.extend(notes.into_iter().map(|note| Line::from(note).dim()));
        lines
    }
}

impl Page {
    fn lines(&mut self, size: Size) -> Vec<Line<'static>> {
        let width = usize::from(size.width);
        let lines = match self.content {
            PageContent::Details(RowPosition { panel, row }) => {
                top::details(&self.overview, PanelKind::ALL[panel], row, width)
            }
            PageContent::Notes => top::notes_page(&self.overview, width),
        };
        let hidden_lines = lines.len().saturating_sub(size.height.into());
        self.first_line = self.first_line.min(hidden_lines);
        let mut lines = Vec::from_iter(lines.into_iter().map(Line::from));
        if let Some(title) = lines.first_mut() {
            title.style = Style::new().bold();
        }
        lines.split_off(self.first_line)
    }
}

/// Adds a heading and `height` rows, which are scrolled so that a chosen row is among them.
fn add_panel(
    lines: &mut Vec<Line<'static>>,
    panel: Panel,
    height: usize,
    chosen_row: Option<usize>,
    width: usize,
) {
    let mut heading = panel.heading;
    if panel.rows.len() > height {
        heading += &format!(" ({height} of {})", panel.rows.len());
    }
    if panel.rows.is_empty() && chosen_row.is_some() {
        heading.replace_range(..1, ">");
    }
    lines.push(Line::from(format!("{heading:width$}")).reversed());
    let first = chosen_row.map_or(0, |row| (row + 1).saturating_sub(height));
    for (index, mut row) in panel.rows.into_iter().enumerate().skip(first).take(height) {
        if chosen_row == Some(index) {
            row.replace_range(..1, ">");
            lines.push(Line::from(row).bold());
        } else {
            lines.push(Line::from(row));
        }
    }
}

/// Divides `room` lines evenly among the panels, but gives no panel more lines than it has rows.
/// The lines are dealt round-robin, starting with the panel `first`.
fn panel_heights(mut room: usize, row_counts: [usize; PANELS], first: usize) -> [usize; PANELS] {
    let mut heights = [0; PANELS];
    let mut turns = (0..PANELS).cycle().skip(first);
    while room > 0 && heights != row_counts {
        let panel = turns.next().expect("a cycle has no end");
        if heights[panel] < row_counts[panel] {
            heights[panel] += 1;
            room -= 1;
        }
    }
    heights
}
