//! Arrivals over time, as stacked bars. Across, it is laid out in percent, so its text keeps its size on any screen.

use std::time::Duration;

use maud::{Markup, html};

use crate::model::Time;
use crate::operator::overview::{Arrivals, PERIODS};
use crate::operator::phrases::{count, counted, moment, span};

/// Further codes share the last colour.
const COLOURS: usize = 6;
const TOP: f64 = 26.0;
const BOTTOM: f64 = 186.0;

pub(super) fn arrivals(Arrivals { since, period_seconds, codes, releases }: &Arrivals) -> Markup {
    let total = |period: usize, codes: &[(_, Vec<u64>)]| codes.iter().map(|it| it.1[period]).sum::<u64>();
    let highest = (0..PERIODS).map(|period| total(period, codes)).max().unwrap_or(0).max(1);
    let (height, across) = (
        |cases: u64| cases as f64 / highest as f64 * (BOTTOM - TOP),
        |periods: f64| format!("{:.2}%", periods * 100.0 / PERIODS as f64),
    );
    let length = |periods: usize| Duration::from_secs(*period_seconds as u64 * periods as u64);
    let place = |at: Time| (at - *since).as_secs_f64() / *period_seconds as f64;
    let name = |index: usize| codes[index].0.as_ref().map_or("held", |it| it.as_str());
    html! {
        svg.chart role="img" aria-label="Cases opened in each period, by cause" width="100%" height="208" {
            @for y in [TOP, f64::midpoint(TOP, BOTTOM), BOTTOM] { line.grid x1="0" x2="100%" y1=(y) y2=(y) {} }
            text x="0" y=(TOP + 14.0) { (counted(highest, "case")) " in " (span(length(1))) }
            @for (index, (_, counts)) in codes.iter().enumerate() {
                @for (period, &cases) in counts.iter().enumerate().filter(|it| *it.1 > 0) {
                    @let size = height(cases).max(1.5);
                    rect.{ "series-" (index.min(COLOURS - 1)) } x=(across(period as f64 + 0.1)) width=(across(0.8)) height=(size)
                        y=(BOTTOM - height(total(period, &codes[..index])) - size) {
                        title { (count(cases)) " " (name(index)) " from " (moment(*since + length(period))) }
                    }
                }
            }
            @for (version, at) in releases.iter().filter(|it| it.1 >= since) {
                @let x = across(place(*at).floor());
                line.release x1=(x) x2=(x) y1="4" y2=(BOTTOM) {}
                @let is_late = place(*at) > PERIODS as f64 / 2.0;
                text.release x=(x) y="15" dx=(if is_late { -6 } else { 6 }) text-anchor=[is_late.then_some("end")] {
                    (version) title { "The first failure on this release" }
                }
            }
            text x="0" y="204" { (span(length(PERIODS))) " ago" }
            text x="50%" y="204" text-anchor="middle" { (span(length(PERIODS / 2))) " ago" }
            text x="100%" y="204" text-anchor="end" { "now" }
        }
        ul.legend {
            @for index in 0..codes.len().min(COLOURS) {
                li.{ "series-" (index) } { @if index + 1 == COLOURS && codes.len() > COLOURS { "others" } @else { (name(index)) } }
            }
        }
    }
}
