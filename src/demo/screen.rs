//! How the demo looks. Off a terminal there is no colour, no bar and no dramatic pause.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use console::{Term, style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

fn print(text: impl Display, rest_millis: u64) -> Result<()> {
    writeln!(std::io::stdout(), "{text}")?;
    if Term::stdout().is_term() {
        std::thread::sleep(Duration::from_millis(rest_millis));
    }
    Ok(())
}

pub(super) fn title() -> Result<()> {
    print(
        format_args!(
            "\n  {}  {}",
            style("Inquest").bold(),
            style("one incident, from poison record to closed case").dim()
        ),
        0,
    )
}

pub(super) fn scene(number: u8, title: &str) -> Result<()> {
    print("", 700)?;
    print(format_args!("  {}  {}", style(number).cyan().bold(), style(title).bold()), 300)
}

pub(super) fn say(text: impl Display) -> Result<()> {
    print(format_args!("     {text}"), 250)
}

pub(super) fn good(text: impl Display) -> Result<()> {
    say(format_args!("{} {text}", style("✓").green()))
}

pub(super) fn refused(text: impl Display) -> Result<()> {
    say(format_args!("{} {text}", style("✗").yellow()))
}

/// Something read back from a topic.
pub(super) fn field(label: &str, value: impl Display) -> Result<()> {
    print(format_args!("     {} {value}", style(format!("│ {label:<9}")).dim()), 100)
}

pub(super) fn command(actor: &str, kind: &str) -> Result<()> {
    say(format_args!("{} {}", style(format!("{actor} ›")).magenta(), style(kind).bold()))
}

pub(super) fn bar(length: usize) -> Result<ProgressBar> {
    let look = ProgressStyle::with_template("     {bar:30.cyan/dim} {msg}")?.progress_chars("━╸─");
    Ok(ProgressBar::with_draw_target(Some(length as u64), ProgressDrawTarget::stdout()).with_style(look))
}

/// `prefix` begins the names of the topics left on a real cluster.
pub(super) fn farewell(prefix: Option<&str>) -> Result<()> {
    let closing = match prefix {
        Some(prefix) => format!("The topics {prefix}* are still there, for you to look at and delete."),
        None => {
            "The embedded broker only plays at transactions. For real ones: inquest demo --brokers HOST:PORT".into()
        }
    };
    print(format_args!("\n  {}\n", style(closing).dim()), 0)
}
