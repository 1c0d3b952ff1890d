"""Prints the Grafana dashboard: python deploy/grafana/dashboard.py > deploy/grafana/inquest.json"""

import json
from itertools import count
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
KIND = "topology, message_type, tier, owner"


def series(name: str, *matchers: str) -> str:
    return name + "{" + ", ".join(['topology=~"$topology"', *matchers]) + "}"


def rate(counter: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series(f'inquest_{counter}')}[$__rate_interval]))"


def gauge(name: str, by: str = "", *matchers: str, over: str = "sum") -> str:
    """Counts each series once, though a failover or a rebalance can leave it on two pods for a scrape."""
    return f"{over} by ({by}) (max without (instance, pod) ({series(f'inquest_{name}', *matchers)}))"


def or_zero(expr: str) -> str:
    """Case gauges are absent when there is no such case. That means zero only while a controller says so."""
    return f"{expr} or 0 * max({LEADERS} == 1)"


def tile(title: str, about: str, expr: str, alarm: str, at: float = 1, unit: str = "short") -> stat.Panel:
    steps = [model.Threshold(color="green"), model.Threshold(value=at, color=alarm)]
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .graph_mode(style.BigValueGraphMode.NONE)
        .unit(unit)
        .no_value("unknown")
        .span(4)
        .height(4)
    )


def chart(title: str, about: str, unit: str, lines: dict[str, str]) -> timeseries.Panel:
    """`lines` maps each legend to its query."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .legend(common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING))
        .unit(unit)
        .axis_soft_min(0)
        .fill_opacity(10)
        .span(8)
        .height(8)
    )
    for letter, (legend, expr) in zip(ascii_uppercase, lines.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(expr).legend_format(legend).range())
    return panel


def listing(title: str, about: str, expr: str, value: str) -> table.Panel:
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": value}}
    return (
        table.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expr).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .sort_by([common.TableSortByFieldState().display_name(value).desc(True)])
        .span(12)
        .height(7)
    )


def quantile(share: float, histogram: str, by: str = "le") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', by)})"


ROLES = series("inquest_role_active")
LEADERS = series("inquest_role_active", 'role="controller"')
PAUSED = series("inquest_delivery_paused")  # each pod counts its own partitions
FIRING = series("ALERTS", 'alertname=~"Inquest.+"', 'alertstate="firing"')

ROWS: dict[str, list[stat.Panel | table.Panel | timeseries.Panel]] = {
    "Is anything wrong?": [
        tile(
            "Without a controller",
            "Topologies whose pods answer, with no active controller. Their cases are missing from this page.",
            f"count(group by (topology) ({ROLES}) unless on (topology) {LEADERS} == 1) or 0 * max({ROLES})",
            "red",
        ),
        tile("Paused partitions", "Partitions that do not flow.", f"sum({PAUSED})", "red"),
        tile("Unresolved", "Cases that are not closed.", or_zero(gauge("unresolved_cases")), "orange"),
        tile(
            "Oldest untouched",
            "The age of the oldest failure that nobody has acknowledged.",
            or_zero(gauge("oldest_untouched_case_age_seconds", over="max")),
            "red",
            at=15 * 60,
            unit="s",
        ),
        tile("Overdue", "Cases past a deadline.", or_zero(gauge("overdue_cases")), "red"),
        tile("Unowned", "Failed cases with no owner.", or_zero(gauge("unowned_cases")), "orange"),
        listing(
            "Firing alerts",
            "docs/alerts.md says what to do about each.",
            f"count by (alertname, topology, severity, team) ({FIRING})",
            "Alerts",
        ),
        listing("Whose cases", "Unresolved cases by kind and owner.", gauge("unresolved_cases", KIND), "Cases"),
    ],
    "Flow": [
        chart("Records", "Committed source records.", "cps", {"{{outcome}}": rate("records_total", "outcome")}),
        chart(
            "Share dead-lettered",
            "Of the records committed in five minutes.",
            "percentunit",
            {"{{topology}}": series("inquest:dead_lettered:ratio_rate5m")},
        ),
        chart(
            "Dead letters by cause",
            "A code that arrives with a new version points at that release.",
            "cps",
            {"{{code}} {{handler_version}}": rate("dead_letters_total", "code, handler_version")},
        ),
        chart(
            "Lag",
            "Records not yet finished, and other tools' dead letters not yet imported.",
            "short",
            {"{{topic}}": gauge("consumer_lag", "topic"), "{{topic}} (import)": gauge("import_lag", "topic")},
        ),
        chart("Pauses", "Partitions, by reason.", "short", {"{{reason}}": f"sum by (reason) ({PAUSED})"}),
        chart(
            "Handler latency",
            "How long calls take.",
            "s",
            {"median": quantile(0.5, "handler_duration_seconds"), "p99": quantile(0.99, "handler_duration_seconds")},
        ),
        chart(
            "Time without progress",
            "How long the slowest partition has stood at one record.",
            "s",
            {"{{topic}}": gauge("seconds_without_progress", "topic", over="max")},
        ),
        chart(
            "Time until retention",
            "How long the oldest unread record has left.",
            "s",
            {
                "{{topic}}": gauge("seconds_until_unread_expire", "topic", over="min"),
                "{{topic}} (import)": gauge("seconds_until_unimported_expire", "topic", over="min"),
            },
        ),
        chart(
            "Transactions",
            "A few fail at a rebalance. Steady failures point at Kafka.",
            "cps",
            {"{{role}} {{result}}": rate("transactions_total", "role, result")},
        ),
    ],
    "Backlog": [
        chart(
            "Open cases",
            "Held cases never failed: they wait behind one that did.",
            "short",
            {"{{state}}": gauge("cases", "state", 'state!="closed"')},
        ),
        chart(
            "Arrivals by type",
            "New cases, by message type and class.",
            "cps",
            {"{{message_type}} {{class}}": rate("cases_opened_total", "message_type, class")},
        ),
        chart(
            "Arrivals by origin",
            "New cases, by source, schema version and failing dependency.",
            "cps",
            {
                "{{source}} {{schema_version}} {{dependency}}": rate(
                    "cases_opened_total", "source, schema_version, dependency"
                )
            },
        ),
        chart(
            "Oldest case",
            "The age of the oldest case at each step.",
            "s",
            {
                step: gauge(f"oldest_{step}_case_age_seconds", over="max")
                for step in ("untouched", "unclassified", "open")
            },
        ),
        chart(
            "Waiting entities",
            "Business objects with an unresolved case, by message type.",
            "short",
            {"{{message_type}} entities": gauge("waiting_entities", "message_type")},
        ),
        chart(
            "Waiting value",
            "The amounts of unresolved cases.",
            "short",
            {"{{currency}}": gauge("waiting_value", "currency")},
        ),
    ],
    "Recovery": [
        chart(
            "Plans",
            "The cases of each plan that is running or paused.",
            "short",
            {"{{plan}} {{result}}": gauge("plan_cases", "plan, result")},
        ),
        chart(
            "Replays",
            "Replayed and drained records, and cases that failed again.",
            "cps",
            {"{{result}}": rate("replays_total", "result"), "repeat failures": rate("repeat_failures_total")},
        ),
        chart(
            "Held up",
            "Anything above zero keeps recovery waiting.",
            "short",
            {
                "{{plan}} paused": gauge("plan_paused", "plan"),
                "drains stopped": gauge("drains_stopped"),
                "keys draining too slowly": gauge("drains_behind"),
            },
        ),
        chart("Closures", "Cases closed, by outcome.", "cps", {"{{outcome}}": rate("cases_closed_total", "outcome")}),
        chart(
            "Time to act",
            "The 90th percentile of the time from a case's opening to each step.",
            "s",
            {"{{until}} {{tier}}": quantile(0.9, "case_duration_seconds", by="le, until, tier")},
        ),
        chart(
            "Commands",
            "A refused command broke a rule. A rejected one had a bad signature.",
            "cps",
            {"{{status}}": rate("commands_total", "status")},
        ),
    ],
}


def build() -> model.Dashboard:
    board = (
        dashboard.Dashboard("Inquest")
        .uid("inquest")
        .tags(["inquest", "kafka"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(
            dashboard.QueryVariable("topology")
            .label("Topology")
            .datasource(SOURCE)
            .query("label_values(inquest_role_active, topology)")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(model.VariableSort.ALPHABETICAL_ASC)
            .multi(True)
            .include_all(True)
            .all_value(".+")
        )
    )
    ids = count(1)
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return board.build()


if __name__ == "__main__":
    print(json.dumps(build(), cls=JSONEncoder, indent=2, sort_keys=True))
