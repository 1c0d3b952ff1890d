//! Registers series, and keeps their descriptions for the page that lists them.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result};

#[derive(Debug)]
pub(super) struct Series {
    pub registry: Registry,
    /// Each one's name, labels and meaning.
    pub listed: Vec<(&'static str, Vec<&'static str>, &'static str)>,
}

impl Series {
    pub fn new(topology: &str) -> Result<Self> {
        let labels = HashMap::from([("topology".to_owned(), topology.to_owned())]);
        Ok(Self { registry: Registry::new_custom(Some("inquest".into()), Some(labels))?, listed: Vec::new() })
    }

    pub fn counter(
        &mut self,
        name: &'static str,
        labels: &[&'static str],
        help: &'static str,
    ) -> Result<IntCounterVec> {
        self.add(name, labels, help, IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauge(&mut self, name: &'static str, labels: &[&'static str], help: &'static str) -> Result<GaugeVec> {
        self.add(name, labels, help, GaugeVec::new(Opts::new(name, help), labels)?)
    }

    pub fn histogram(
        &mut self,
        name: &'static str,
        labels: &[&'static str],
        help: &'static str,
        buckets: Vec<f64>,
    ) -> Result<HistogramVec> {
        self.add(name, labels, help, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels)?)
    }

    fn add<C: Collector + Clone + 'static>(
        &mut self,
        name: &'static str,
        labels: &[&'static str],
        help: &'static str,
        made: C,
    ) -> Result<C> {
        self.listed.push((name, labels.to_vec(), help));
        self.registry.register(Box::new(made.clone())).map(|()| made)
    }
}
