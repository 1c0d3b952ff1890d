//! What is outstanding with the owner of one source partition.
//!
//! An owner reads its inbox only from the moment it takes over, so directives can be lost. A sync
//! finds out which: the owner answers it after all that came before, and lists what it still has.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::directive::Directive;
use crate::model::report::ChainId;
use crate::model::{CaseId, Time};

/// How long a send may go unanswered before a sync asks after it, and the time between syncs.
const PATIENCE: Duration = Duration::from_millis(500);
/// An owner that leaves a sync unanswered for this long is taken to be away.
const SILENCE: Duration = Duration::from_secs(2);
/// The rest after an owner gives a replay back.
const REST: Duration = Duration::from_millis(200);
const MOST_RELEASES_OUT: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Link {
    /// The owner has nothing left of an earlier worker's.
    pub is_clear: bool,
    sends: BTreeMap<u64, (CaseId, Time)>,
    releases_due: BTreeMap<ChainId, u32>,
    releases_out: BTreeMap<ChainId, (u32, u64)>,
    releases_since: Time,
    last_sync: Option<(Time, bool)>,
    silent_since: Option<Time>,
    rest_until: Time,
}

impl Link {
    pub fn is_away(&self, now: Time) -> bool {
        self.silent_since.is_some_and(|since| now - since > SILENCE)
    }

    pub fn takes_replays(&self, now: Time) -> bool {
        self.is_clear && now >= self.rest_until && !self.is_away(now) && self.releases_due.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        !(self.sends.is_empty() && self.releases_due.is_empty() && self.releases_out.is_empty())
    }

    pub fn sent(&mut self, send: u64, id: CaseId, now: Time) {
        self.sends.insert(send, (id, now));
    }

    pub fn answered(&mut self, send: u64, was_deferred: bool, now: Time) {
        if self.sends.remove(&send).is_some() && was_deferred {
            self.rest_until = now + REST;
        }
    }

    /// `before` is 0 once the controller has seen it confirmed.
    pub fn ask_release(&mut self, chain: ChainId, before: u32) {
        self.releases_out.remove(&chain);
        match before {
            0 => self.releases_due.remove(&chain),
            _ => self.releases_due.insert(chain, before),
        };
    }

    pub fn released(&mut self, chain: &ChainId, before: u32) {
        if self.releases_out.get(chain).is_some_and(|(asked, _)| *asked <= before) {
            self.releases_out.remove(chain);
        }
    }

    /// Releases and the sync that are due. `is_wanted` says that there are replays to send, or to account for.
    pub fn directives(&mut self, is_wanted: bool, recall: bool, serial: &mut u64, now: Time) -> Vec<Directive> {
        let mut directives = Vec::new();
        while self.is_clear
            && !self.is_away(now)
            && self.releases_out.len() < MOST_RELEASES_OUT
            && let Some((chain, before)) = self.releases_due.pop_first()
        {
            if self.releases_out.is_empty() {
                self.releases_since = now;
            }
            self.releases_out.insert(chain.clone(), (before, *serial));
            directives.push(Directive::Release { chain, before });
        }

        let oldest_send = self.sends.values().next().map(|(_, at)| *at);
        let oldest =
            oldest_send.into_iter().chain((!self.releases_out.is_empty()).then_some(self.releases_since)).min();
        let is_unsure = !self.is_clear || self.silent_since.is_some();
        let is_needed =
            recall || oldest.is_some_and(|at| now - at >= PATIENCE) || is_unsure && (is_wanted || self.is_waiting());
        let recall = recall || !self.is_clear;
        if is_needed && self.last_sync.is_none_or(|(at, recalled)| now - at >= PATIENCE || recall && !recalled) {
            *serial += 1;
            self.last_sync = Some((now, recall));
            self.silent_since.get_or_insert(now);
            directives.push(Directive::Sync { token: *serial, recall });
        }
        directives
    }

    /// The sends that were lost.
    pub fn synced(&mut self, token: u64, working: &[u64]) -> Vec<(u64, CaseId)> {
        self.silent_since = None;
        self.is_clear |= working.is_empty();
        let lost_releases = self.releases_out.extract_if(.., |_, (_, serial)| *serial < token);
        self.releases_due.extend(lost_releases.map(|(chain, (before, _))| (chain, before)));
        let lost = self.sends.extract_if(..token, |send, _| working.binary_search(send).is_err());
        lost.map(|(send, (id, _))| (send, id)).collect()
    }
}
