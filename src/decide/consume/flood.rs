//! Keeps a release that rejects everything from emptying the topic into the dead-letter queue.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::Time;
use crate::topology::Flood;

/// Five records a second.
const TRICKLE: Duration = Duration::from_millis(200);
const SUCCESSES_TO_END: u32 = 3;

#[derive(Debug)]
pub(super) struct FloodGuard {
    limits: Option<Flood>,
    /// The most recent verdicts. True is a dead letter.
    recent: VecDeque<bool>,
    dead: usize,
    successes: u32,
    /// In a flood, when the next record may go.
    next: Option<Time>,
}

impl FloodGuard {
    pub fn new(limits: Option<Flood>) -> Self {
        Self { limits, recent: VecDeque::new(), dead: 0, successes: 0, next: None }
    }

    pub fn is_flooding(&self) -> bool {
        self.next.is_some()
    }

    pub fn allows(&self, now: Time) -> bool {
        self.next.is_none_or(|next| now >= next)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.next
    }

    pub fn sent(&mut self, now: Time) {
        if let Some(next) = &mut self.next {
            *next = now + TRICKLE;
        }
    }

    pub fn note(&mut self, is_dead: bool, now: Time) {
        let Some(limits) = self.limits else { return };
        if self.recent.len() == limits.over {
            self.dead -= usize::from(self.recent.pop_front() == Some(true));
        }
        self.recent.push_back(is_dead);
        self.dead += usize::from(is_dead);
        self.successes = if is_dead { 0 } else { self.successes.saturating_add(1) };
        if self.successes >= SUCCESSES_TO_END {
            self.next = None;
        } else if is_dead && self.dead as f64 >= limits.ratio * limits.over as f64 {
            self.next.get_or_insert(now + TRICKLE);
        }
    }

    pub fn forget(&mut self) {
        *self = Self::new(self.limits);
    }
}
