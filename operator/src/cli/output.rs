//! Text for a terminal. All of it passes through here, where control characters in users' text are replaced.
//!
//! Colour only repeats what the words say, and `anstream` drops it for pipes and under `NO_COLOR`.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use disruption_guard_engine::time::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const SUCCESS: Style = AnsiColor::Green.on_default();

#[derive(Debug, Default, PartialEq, Eq)]
pub struct TerminalOutput(String);

/// Control characters, and the marks that reverse the direction of text.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl TerminalOutput {
    /// One line of JSON for a stream, and otherwise indented.
    pub fn from_json(value: &impl Serialize, is_streamed: bool) -> Self {
        let text = if is_streamed { serde_json::to_string(value) } else { serde_json::to_string_pretty(value) };
        let mut output = Self::default();
        for character in text.unwrap_or_default().chars().chain(['\n']) {
            if character != '\n' && is_unsafe(character) {
                let _ = write!(output.0, "\\u{:04x}", u32::from(character));
            } else {
                output.0.push(character);
            }
        }
        output
    }

    pub fn write(&mut self, style: Style, text: impl Display) -> &mut Self {
        let text = text.to_string().replace(is_unsafe, "\u{fffd}");
        let _ = write!(self.0, "{style}{text}{style:#}");
        self
    }

    pub fn write_line(&mut self, style: Style, text: impl Display) -> &mut Self {
        self.write(style, text).end_line()
    }

    pub fn end_line(&mut self) -> &mut Self {
        self.0.truncate(self.0.trim_end_matches(' ').len());
        self.0.push('\n');
        self
    }

    /// Indented rows with their columns aligned. Past `max_rows`, rows are only counted.
    pub fn write_table<const COLUMNS: usize>(
        &mut self,
        rows: impl IntoIterator<Item = (Style, [String; COLUMNS])>,
        max_rows: usize,
    ) {
        let mut rows = rows.into_iter();
        let shown: Vec<_> = rows.by_ref().take(max_rows).collect();
        let width = |column: usize| shown.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; COLUMNS] = std::array::from_fn(width);
        for (style, cells) in &shown {
            let cells: Vec<_> = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            self.write(PLAIN, "  ").write_line(*style, cells.join("  ").trim_end());
        }
        let omitted_count = rows.count();
        if omitted_count > 0 {
            self.write_line(DIM, format_args!("  and {omitted_count} more, which -o json lists"));
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

/// Formats times in the reader's zone, and leaves out the date of today's.
pub struct Clock {
    pub zone: TimeZone,
    pub now: Timestamp,
}

impl Clock {
    pub fn format_time(&self, time: Timestamp) -> String {
        let is_today = self.zone.to_datetime(*time).date() == self.zone.to_datetime(*self.now).date();
        time.to_zoned(self.zone.clone()).strftime(if is_today { "%H:%M" } else { "%a %-d %b %H:%M" }).to_string()
    }

    pub fn get_zone_name(&self) -> String {
        let abbreviation = || self.now.to_zoned(self.zone.clone()).strftime("%Z").to_string();
        self.zone.iana_name().map_or_else(abbreviation, Into::into)
    }
}
