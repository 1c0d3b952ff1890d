//! A change to many cases, shown and confirmed before it is sent.

use anyhow::{Result, bail};
use console::style;
use serde_json::{Value, json};

use crate::case::command::Action;
use crate::cli::output::{self, counted, joined, plain};
use crate::cli::selection::Selection;
use crate::cli::session::Session;
use crate::operator::{Casebook, Change, Chosen, Difference, Sent};

pub(super) fn apply(
    session: &Session<'_>,
    book: &Casebook<'_>,
    command: Value,
    selection: Option<&Selection>,
) -> Result<()> {
    let change = Change::new(book, command, selection.map_or_else(|| Chosen::new(json!({})), |it| it.resolve(book))?)?;
    let preview = change.preview(session.sender()?)?;
    preview.differences.iter().for_each(show);
    if preview.cases > 1 || matches!(change.action, Action::Repair(_) | Action::Review { .. } | Action::Erase { .. }) {
        let states = joined(preview.states.iter().map(|(state, count)| format!("{count} {}", state.replace('_', " "))));
        let (cases, kind) = (counted(preview.cases, "case"), change.command["type"].as_str().unwrap_or_default());
        output::say(format_args!("{cases} selected: {states}; {}", joined(&preview.codes)));
        session.confirm(&format!("Apply {kind} to {cases}?"))?;
    }
    send(session, &change)
}

pub(super) fn send(session: &Session<'_>, change: &Change<'_>) -> Result<()> {
    let bar = output::Bar::new("sending");
    let Sent { applied, refused } =
        change.send(session.sender()?, &|done, total| bar.show(done, total), &Session::say_waiting)?;
    drop(bar);
    session.answer(&[&applied[..], &refused].concat(), |_| {
        let (changed, ids) = (applied.iter().map(|it| it.cases).sum(), joined(applied.iter().map(|it| &it.id)));
        applied.first().map_or(Ok(()), |_| output::line(format_args!("{} changed, by {ids}", counted(changed, "case"))))
    })?;
    match &refused.iter().filter_map(|it| it.error.as_deref()).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        [why] if applied.is_empty() => bail!("refused: {why}"),
        all => bail!("{} of {} commands were refused:\n{}", all.len(), all.len() + applied.len(), all.join("\n")),
    }
}

fn show(Difference { id, lines, more }: &Difference) {
    output::say(style(plain(&id.to_string())).for_stderr().bold());
    for (sign, text) in lines {
        let line = style(format!("  {sign} {}", plain(text).replace('\n', "\\n"))).for_stderr();
        output::say(if *sign == '-' { line.red() } else { line.green() });
    }
    if *more > 0 {
        output::say(format_args!("  and {more} more changes"));
    }
}
