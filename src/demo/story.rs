//! The incident, scene by scene.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use console::style;
use serde_json::{Value, json};

use super::billing::{BROKEN, Billing, FIXED};
use super::screen::{self, field, good, refused, say, scene};
use super::witness::Witness;
use crate::case::State;
use crate::case::plan::PlanState;
use crate::kafka::Producer;
use crate::model::{Outgoing, Record, Side, Topic, word};
use crate::operator::{Operator, Sender};
use crate::worker::Shared;

const ORDERS: usize = 600;
const ORDER_EVERY: Duration = Duration::from_millis(6);
const FRANCS_EVERY: usize = 15;
const IN_FRANCS: usize = ORDERS / FRANCS_EVERY;
/// An order in francs whose customer does not wait for the fix.
const CHANGED_ORDER: usize = FRANCS_EVERY * 7;
const REPLAYS_A_SECOND: u32 = 12;

pub(super) fn tell(shared: &Shared, billing: &Billing, broker: &str, in_a_browser: bool) -> Result<()> {
    let (witness, producer) = (Witness::new(shared)?, Producer::plain(&shared.cluster.config)?);
    let mut story = Story { shared, billing, witness, shop: Shop { shared, producer } };
    story.orders_arrive(broker)?;
    story.look_at_the_evidence()?;
    story.a_key_moves_on()?;
    if in_a_browser {
        billing.ship_fix();
        scene(4, &format!("Billing {FIXED} ships. The rest is yours: plan a replay, approve it, and close the cases"))?;
        let (cluster, topology) = (shared.cluster.clone(), shared.site.topology.clone());
        let announce = |link: &str| say(format_args!("{link}\n     The link works once. Ctrl-C ends the demo."));
        return crate::console::personal(cluster, topology, Sender::unverified("you"), 0, announce);
    }
    story.plan_and_approve()?;
    story.replay()?;
    story.close()
}

struct Story<'a> {
    shared: &'a Shared,
    billing: &'a Billing,
    witness: Witness<'a>,
    shop: Shop<'a>,
}

struct Shop<'a> {
    shared: &'a Shared,
    producer: Producer,
}

impl Shop<'_> {
    fn order(&mut self, number: usize, currency: &str) -> Result<()> {
        let topology = &self.shared.site.topology;
        let order = format!(
            r#"{{"order_id":"ord-{}","currency":"{currency}","total_cents":{}}}"#,
            1000 + number,
            1990 + number * 37
        );
        let record = Record::new(format!("ord-{}", 1000 + number), Some(order.into()));
        let topic = Topic::Named(topology.source.topics[0].clone());
        Ok(self.producer.send(topology, &Outgoing { topic, partition: None, record })?)
    }
}

impl Story<'_> {
    fn orders_arrive(&mut self, broker: &str) -> Result<()> {
        scene(1, &format!("Billing {BROKEN} goes live, and does not know the Swiss franc"))?;
        say(format_args!("{broker} carries the orders. Inquest posts each one to billing."))?;
        let (bar, began, mut sent) = (screen::bar(ORDERS)?, Instant::now(), 0);
        self.witness.until("the orders", |seen| {
            while sent < ORDERS && began.elapsed() > ORDER_EVERY * sent as u32 {
                self.shop.order(sent, if sent % FRANCS_EVERY == 0 { "CHF" } else { "EUR" })?;
                sent += 1;
            }
            let (billed, open) = (self.billing.billed(), seen.count(State::Open));
            bar.set_position((billed + open) as u64);
            bar.set_message(format!("{} billed   {} cases open", style(billed).green(), style(open).red()));
            Ok(billed + open == ORDERS && seen.letters.len() == open)
        })?;
        bar.finish_and_clear();
        good(format_args!("{} orders billed, with no wait behind the bad ones", self.billing.billed()))?;
        refused(format_args!(
            "{} rejected, each dead-lettered in the transaction that committed its offset",
            self.witness.letters.len()
        ))
    }

    fn look_at_the_evidence(&self) -> Result<()> {
        let topology = &self.shared.site.topology;
        scene(2, &format!("The evidence is on {}, and each record has a case", topology.side(Side::Dlq)))?;
        let letter = self.witness.letters.first().context("no dead letter")?;
        let (envelope, original) = (&letter.envelope, letter.original().context("damaged evidence")?);
        let fault = &envelope.failure.as_ref().context("no failure")?.fault;
        field("case", &envelope.dead_letter_id)?;
        field("value", String::from_utf8_lossy(&original.value.unwrap_or_default()))?;
        field("failure", format_args!("{}: {}", style(&fault.code).red(), fault.message))?;
        field("release", envelope.runtime.handler_version.as_deref().unwrap_or("unknown"))
    }

    fn a_key_moves_on(&mut self) -> Result<()> {
        scene(3, &format!("One customer does not wait, and changes ord-{} to euros", 1000 + CHANGED_ORDER))?;
        self.shop.order(CHANGED_ORDER, "EUR")?;
        self.witness.until("the overtaken case", |seen| Ok(seen.cases.values().any(|case| case.overtaken)))?;
        let case = self.witness.cases.values().find(|case| case.overtaken).context("no overtaken case")?;
        field(
            "case",
            format_args!("{} is {}: replaying it would undo the change", case.id, style("overtaken").yellow()),
        )
    }

    fn plan_and_approve(&mut self) -> Result<()> {
        scene(4, &format!("Billing {FIXED} ships, and a replay is planned"))?;
        self.billing.ship_fix();
        let terms = json!({
            "plan": "swiss-francs", "select": {"code": "UNKNOWN_CURRENCY"}, "fix": format!("CHF added in {FIXED}"),
            "rate": {"records": REPLAYS_A_SECOND}, "canary": 3,
        });
        self.apply("oncall", "redrive.plan", terms)?;
        self.witness.until("the plan", |seen| Ok(seen.plan.is_some()))?;
        let plan = self.witness.plan.clone().context("no plan")?;
        field(
            "plan",
            format_args!(
                "{} cases, {} a second, after a canary of {}",
                plan.cases, plan.terms.rate.records, plan.terms.canary
            ),
        )?;
        field("digest", plan.digest)?;
        for (why, sample) in &plan.left_out {
            field("left out", format_args!("{} as {}", sample.cases, style(word(why)).yellow()))?;
        }

        let approval = json!({"plan": plan.plan, "digest": plan.digest});
        let why =
            self.send("oncall", "redrive.approve", approval.clone())?.context("a planner approved their own plan")?;
        refused(why.split(';').next().unwrap_or_default())?;
        self.apply("billing-lead", "redrive.approve", approval)
    }

    fn replay(&mut self) -> Result<()> {
        scene(5, "The replay runs at the approved rate, for this consumer only")?;
        let bar = screen::bar(IN_FRANCS - 1)?;
        self.witness.until("the replay", |seen| {
            let Some(plan) = &seen.plan else { return Ok(false) };
            bar.set_position(plan.progress.delivered);
            bar.set_message(format!("{} replayed", style(plan.progress.delivered).green()));
            Ok(plan.state == PlanState::Completed && seen.count(State::ReplayApproved) == 0)
        })?;
        bar.finish_and_clear();
        good(format_args!("{} replayed, each under its first idempotency key", self.witness.count(State::Replayed)))?;
        for (case, refusal) in self.witness.cases.values().filter_map(|case| Some((case, case.refusal?))) {
            refused(format_args!("{} refused as {}", case.id, word(refusal)))?;
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        scene(6, "Sent is not solved: cases close on evidence, or in someone's name")?;
        let billed = self.billing.billed();
        self.apply(
            "finance",
            "cases.verify",
            json!({"select": {"state": "replayed"}, "evidence": format!("{billed} in the ledger")}),
        )?;
        let decision =
            json!({"select": {"state": "fix_available"}, "outcome": "superseded", "reason": "changed to euros"});
        self.apply("finance", "cases.close", decision)?;
        self.witness.until("the cases to close", |seen| Ok(seen.count(State::Closed) == seen.cases.len()))?;

        let (stale, recovered): (Vec<_>, Vec<_>) = self.witness.cases.values().partition(|case| case.overtaken);
        let case = recovered.first().context("no recovered case")?;
        field("case", &case.id)?;
        for step in &case.history {
            field("", format_args!("{:<16} {}", word(step.state), style(&step.actor).dim()))?;
        }
        ensure!(billed == ORDERS, "{billed} orders were billed, not {ORDERS}");
        good(
            style(format!(
                "{} recovered, {} superseded, {billed} of {ORDERS} orders billed once",
                recovered.len(),
                stale.len()
            ))
            .bold(),
        )
    }

    fn apply(&mut self, actor: &str, kind: &str, fields: Value) -> Result<()> {
        match self.send(actor, kind, fields)? {
            Some(why) => bail!("{kind} was refused: {why}"),
            None => Ok(()),
        }
    }

    /// Through the control topic, as anyone would. Returns the reason if it was refused.
    fn send(&mut self, actor: &str, kind: &str, mut command: Value) -> Result<Option<String>> {
        screen::command(actor, kind)?;
        command["type"] = kind.into();
        let operator = Operator::new(&self.shared.cluster, self.shared.site.topology.clone());
        Ok(operator.submit(command, &Sender::unverified(actor), || ())?.error)
    }
}
