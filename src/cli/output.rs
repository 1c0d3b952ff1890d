//! Tables and lines for people, JSON lines for programs.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use comfy_table::{Attribute, Cell, ContentArrangement, Table, presets};
use serde::Serialize;

pub(super) fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// A remark on standard error. If nobody is there to read it, nothing is lost.
pub(super) fn say(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

pub(super) fn json_lines(rows: &[impl Serialize]) -> Result<()> {
    rows.iter().try_for_each(|row| line(serde_json::to_string(row)?))
}

pub(super) fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(titles.map(|title| Cell::new(title).add_attribute(Attribute::Bold)));
    table.add_rows(rows.map(|row| row.map(|text| plain(&text))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    line(table.trim_fmt())
}

/// `text` with its control characters spelled out, so that it cannot command the terminal.
pub(super) fn plain(text: &str) -> String {
    let spell = |it: char| if it.is_control() && it != '\n' { it.escape_default().collect() } else { it.to_string() };
    text.chars().map(spell).collect()
}
