//! One topology under test: its processes, its topics and its commands.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use tempfile::TempDir;

use super::process::folder;
use super::{Application, Broker, GOOD, Process, Record, Value, get, json, records, retry, until, wait_for};

pub struct Pipeline {
    pub name: String,
    pub source: String,
    pub broker: Arc<Broker>,
    pub app: Arc<Application>,
    topology: Mutex<Value>,
    processes: Mutex<Vec<Arc<Process>>>,
    /// Reads and resets the group's offsets, and never joins it.
    group: BaseConsumer,
    folder: TempDir,
}

/// A dead letter, with its chunks joined.
#[derive(Debug)]
pub struct DeadLetter {
    pub id: String,
    pub original: Record,
    pub envelope: Value,
}

impl Pipeline {
    /// Calls `app` once for each record.
    pub fn sidecar(partitions: i32) -> Self {
        Self::sidecar_on(Broker::shared(), partitions)
    }

    pub fn sidecar_on(broker: Arc<Broker>, partitions: i32) -> Self {
        let pipeline = Self::new(broker, partitions);
        let handler = json!({"url": pipeline.app.url("record"), "concurrency": 16, "version": "v1"});
        pipeline.with(json!({"handler": handler, "retry": {"attempts": 3, "backoff": "50ms", "max_backoff": "300ms"}}))
    }

    /// Forwards orders in euros to the topic `valid`.
    pub fn gate(partitions: i32) -> Self {
        Self::gate_on(Broker::shared(), partitions)
    }

    pub fn gate_on(broker: Arc<Broker>, partitions: i32) -> Self {
        let pipeline = Self::new(broker, partitions);
        pipeline.allow_currencies(&["EUR"]);
        let output = json!({"topic": pipeline.topic("valid")});
        pipeline.with(json!({"payload": {"format": "json", "schema": "order.json"}, "output": output}))
    }

    /// Imports the topic `dlt`.
    pub fn watching(partitions: i32) -> Self {
        let pipeline = Self::new(Broker::shared(), partitions);
        pipeline.broker.create(&pipeline.topic("dlt"), partitions, &[]);
        let watch = json!([{"topic": pipeline.topic("dlt")}]);
        pipeline.with(json!({"watch": watch}))
    }

    fn new(broker: Arc<Broker>, partitions: i32) -> Self {
        let name = format!("t{:012x}", fastrand::u64(..1 << 48));
        let source = format!("{name}.orders");
        // Some records have old timestamps.
        broker.create(&source, partitions, &[("retention.ms", "-1")]);
        let topology = json!({
            "name": name,
            "kafka": {
                "bootstrap.servers": broker.address,
                "session.timeout.ms": broker.session_ms,
                "heartbeat.interval.ms": 250,
                "transaction.timeout.ms": 5000,
            },
            "source": {"topics": [source], "start": "earliest"},
            "ordering": "check",
            "flood": "off",
            "metrics": {"listen": "127.0.0.1:0"},
            "console": {"listen": "127.0.0.1:0"},
        });
        let group = broker.client().set("group.id", &name).set("isolation.level", "read_uncommitted").create().unwrap();
        let (app, topology, processes) = (Application::new(), topology.into(), Mutex::default());
        Self { name, source, broker, app, topology, processes, group, folder: folder() }
    }

    pub fn with(self, settings: Value) -> Self {
        self.set(settings);
        self
    }

    /// Starts it, and waits until each of `records` has a case.
    pub fn with_cases(self, records: impl IntoIterator<Item = Record>) -> Self {
        let records: Vec<_> = records.into_iter().collect();
        self.produce(records.clone());
        self.start();
        until("the cases", || self.latest("case").len() == records.len());
        self
    }

    /// Applies a JSON merge patch to the topology.
    pub fn set(&self, settings: Value) {
        let mut topology = self.topology.lock().unwrap();
        merge(&mut topology, settings);
        self.write("topology.yaml", format!("{topology:#}"));
    }

    /// Writes a copy of the topology, with a merge patch applied.
    pub fn vary(&self, file: &str, settings: Value) {
        let mut topology = self.topology.lock().unwrap().clone();
        merge(&mut topology, settings);
        self.write(file, format!("{topology:#}"));
    }

    pub fn in_format(self, format: &str) -> Self {
        let url = self.app.url(format);
        self.with(json!({"handler": {"url": url, "format": format}}))
    }

    pub fn allow_currencies(&self, currencies: &[&str]) {
        let schema = json!({"type": "object", "properties": {"currency": {"enum": currencies}}});
        self.write("order.json", schema.to_string());
    }

    /// A file beside the topology.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    pub fn id(&self, partition: i32, offset: i64) -> String {
        format!("{}/{partition}/{offset}", self.source)
    }
}

/// Processes.
impl Pipeline {
    pub fn stop(&self) {
        self.processes.lock().unwrap().iter().filter(|it| it.is_running()).for_each(|it| it.terminate());
    }

    /// The one that was started last.
    pub fn process(&self) -> Arc<Process> {
        self.processes.lock().unwrap().last().unwrap().clone()
    }

    pub fn start(&self) -> Arc<Process> {
        self.start_as(&[])
    }

    pub fn start_as(&self, roles: &[&str]) -> Arc<Process> {
        self.spawn(self.inquest(&["run", "topology.yaml"]).args(roles.iter().flat_map(|role| ["--role", role])))
    }

    pub fn spawn(&self, command: &mut Command) -> Arc<Process> {
        let process = Arc::new(Process::spawn(command));
        self.processes.lock().unwrap().push(process.clone());
        process
    }

    pub fn inquest(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inquest"));
        command.args(arguments).current_dir(&self.folder).env_remove("INQUEST_LOG").env("USER", "oncall");
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    /// Runs a command that must succeed, and returns its rows.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Vec<Value> {
        self.try_cli(arguments).unwrap()
    }

    pub fn try_cli(&self, arguments: &[&str]) -> Result<Vec<Value>, String> {
        let Output { status, stdout, stderr } =
            self.inquest(arguments).args(["-t", "topology.yaml", "--json"]).output().unwrap();
        let rows = serde_json::Deserializer::from_slice(&stdout).into_iter().map(Result::unwrap);
        if status.success() { Ok(rows.collect()) } else { Err(String::from_utf8_lossy(&stderr).into()) }
    }

    /// Standard output and standard error together, as a person would see them.
    pub fn printed(&self, arguments: &[&str]) -> String {
        let Output { stdout, stderr, .. } = self.inquest(arguments).args(["-t", "topology.yaml"]).output().unwrap();
        String::from_utf8_lossy(&[stdout, stderr].concat()).into()
    }

    /// The rows of `consumer status`, once `wanted` holds for them.
    #[track_caller]
    pub fn wait_status(&self, what: &str, wanted: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        retry(what, || {
            let rows = self.try_cli(&["consumer", "status"])?;
            if wanted(&rows) { Ok(rows) } else { Err(json!(rows).to_string()) }
        })
    }

    /// The status of partition 0, once it is in `state`.
    #[track_caller]
    pub fn wait_state(&self, state: &str) -> Value {
        self.wait_status(state, |rows| rows[0]["state"] == state).remove(0)
    }
}

impl Process {
    pub fn get(&self, path: &str) -> String {
        get(&self.wait_log(r#""metrics":"([^"]+)""#), path)
    }

    /// The samples of `inquest_<series>` whose labels mention `label`.
    pub fn samples(&self, series: &str, label: &str) -> Vec<f64> {
        let (metrics, prefix) = (self.get("/metrics"), format!("inquest_{series}{{"));
        let lines = metrics.lines().filter(|line| line.starts_with(&prefix) && line.contains(label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    pub fn total(&self, series: &str, label: &str) -> f64 {
        self.samples(series, label).iter().sum()
    }

    #[track_caller]
    pub fn wait_paused(&self, reason: &str) {
        until(&format!("a pause for {reason}"), || self.total("delivery_paused", reason) > 0.0);
    }

    pub fn is_active(&self, role: &str) -> bool {
        self.total("role_active", role) > 0.0
    }
}

/// Topics.
impl Pipeline {
    pub fn produce(&self, records: impl IntoIterator<Item = Record>) {
        self.broker.producer(&[]).send(&self.source, records);
    }

    /// Other records go on succeeding meanwhile, which is the evidence that the handler works.
    #[track_caller]
    pub fn keep_busy_until(&self, what: &str, mut probe: impl FnMut() -> bool) {
        let (producer, mut next) = (self.broker.producer(&[]), 1000);
        until(what, || {
            next += 5;
            producer.send(&self.source, records(GOOD, next..next + 5));
            probe()
        });
    }

    pub fn read(&self, suffix: &str) -> Vec<Record> {
        self.broker.read(&self.topic(suffix))
    }

    /// The group's committed offset on each partition, or 0.
    pub fn offsets(&self) -> Vec<i64> {
        let list = retry("the group's offsets", || self.group.committed_offsets(self.starts(), Duration::from_secs(2)));
        list.elements().iter().map(|it| it.offset().to_raw().unwrap().max(0)).collect()
    }

    pub fn committed(&self) -> i64 {
        self.offsets().iter().sum()
    }

    #[track_caller]
    pub fn wait_committed(&self, count: i64) {
        retry(&format!("{count} committed offsets"), || match self.committed() {
            found if found >= count => Ok(()),
            found => Err(found),
        });
    }

    pub fn reset_offsets(&self) {
        retry("the group to be empty", || self.group.commit(&self.starts(), CommitMode::Sync));
    }

    fn starts(&self) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.source, 0, self.broker.partitions(&self.source) - 1);
        list.set_all_offsets(Offset::Offset(0)).unwrap();
        list
    }

    /// A record that was written twice is listed twice.
    pub fn dead_letters(&self) -> Vec<DeadLetter> {
        let mut letters = Vec::<DeadLetter>::new();
        for mut record in self.read("dlq").into_iter().filter(|it| it.value.is_some()) {
            let ((last, envelope), (before, key)) = (record.headers.pop().unwrap(), record.headers.pop().unwrap());
            assert_eq!([before, last], ["inquest.key", "inquest.envelope"]);
            let envelope: Value = serde_json::from_slice(&envelope.unwrap()).unwrap();
            let (id, source) = (envelope["dead_letter_id"].as_str().unwrap().to_owned(), &envelope["source"]);
            assert!(record.key_text().starts_with(&format!("{id}#")));
            if envelope["chunk"]["index"].as_u64().is_some_and(|index| index > 0) {
                let value = &mut letters.iter_mut().rfind(|it| it.id == id).unwrap().original.value;
                *value = Some([value.take().unwrap(), record.value.unwrap()].concat().into());
                continue;
            }
            let original = Record {
                partition: source["partition"].as_i64().unwrap() as i32,
                timestamp: source["timestamp"].as_i64().unwrap(),
                key,
                value: record.value.filter(|_| source["value_null"] == false),
                headers: record.headers,
            };
            letters.push(DeadLetter { id, original, envelope });
        }
        letters
    }

    pub fn dead_ids(&self) -> Vec<String> {
        self.dead_letters().into_iter().map(|it| it.id).collect()
    }

    #[track_caller]
    pub fn wait_dead_letters<const N: usize>(&self) -> [DeadLetter; N] {
        let letters = wait_for(&format!("{N} dead letters"), || Some(self.dead_letters()).filter(|it| it.len() >= N));
        letters.try_into().unwrap_or_else(|all: Vec<_>| panic!("{} dead letters, not {N}", all.len()))
    }

    /// The last value of each `<kind>/…` key on the case topic.
    pub fn latest(&self, kind: &str) -> BTreeMap<String, Value> {
        let (records, prefix) = (self.read("cases"), format!("{kind}/"));
        let last: BTreeMap<_, _> =
            records.iter().filter_map(|it| Some((it.key_text().strip_prefix(&prefix)?, &it.value))).collect();
        let parsed = |json: &[u8]| serde_json::from_slice(json).unwrap();
        last.into_iter().filter_map(|(name, json)| Some((name.to_owned(), parsed(json.as_ref()?)))).collect()
    }

    pub fn cases(&self, state: &str) -> BTreeMap<String, Value> {
        self.latest("case").into_iter().filter(|(_, case)| case["state"] == state).collect()
    }

    /// Null if there is none.
    pub fn case(&self, id: &str) -> Value {
        self.latest("case").remove(id).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_cases(&self, count: usize, state: &str) -> BTreeMap<String, Value> {
        retry(&format!("{count} cases {state}"), || match self.cases(state) {
            cases if cases.len() == count => Ok(cases),
            cases => Err(cases.len()),
        })
    }

    #[track_caller]
    pub fn wait_case(&self, id: &str, field: &str, value: impl Into<Value>) -> Value {
        self.wait_entry("case", id, field, &value.into())
    }

    #[track_caller]
    pub fn wait_plan(&self, plan: &str, state: &str) -> Value {
        self.wait_entry("plan", plan, "state", &state.into())
    }

    #[track_caller]
    fn wait_entry(&self, kind: &str, name: &str, field: &str, value: &Value) -> Value {
        retry(&format!("{kind}/{name} to have {field} {value}"), || {
            let entry = self.latest(kind).remove(name).unwrap_or_default();
            if entry[field] == *value { Ok(entry) } else { Err(entry) }
        })
    }
}

/// Commands.
impl Pipeline {
    /// Returns the command's result.
    #[track_caller]
    pub fn command(&self, kind: &str, fields: Value) -> Value {
        let id = format!("c{}", fastrand::u64(..));
        let mut command = json!({"id": id, "type": kind, "actor": "planner"});
        merge(&mut command, fields);
        let record = Record::raw(None, Some(command.to_string().as_bytes()));
        self.broker.producer(&[]).send(&self.topic("control"), [record]);
        wait_for(&format!("the result of {kind}"), || self.latest("command").remove(&id))
    }

    #[track_caller]
    pub fn apply(&self, kind: &str, fields: Value) {
        let result = self.command(kind, fields);
        assert_eq!(result["status"], "applied", "{result}");
    }

    /// Unless `terms` say otherwise, the plan is named `fix` and takes every case.
    #[track_caller]
    pub fn plan(&self, mut terms: Value) -> Value {
        let defaults = json!({"plan": "fix", "select": {"all": true}, "fix": "aliases", "rate": {"records": 1000}});
        for (name, value) in defaults.as_object().unwrap() {
            terms.as_object_mut().unwrap().entry(name).or_insert(value.clone());
        }
        self.apply("redrive.plan", terms.clone());
        self.latest("plan").remove(terms["plan"].as_str().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn approve(&self, plan: &Value) {
        self.apply("redrive.approve", json!({"actor": "approver", "plan": plan["plan"], "digest": plan["digest"]}));
    }

    #[track_caller]
    pub fn redrive(&self, terms: Value) {
        self.approve(&self.plan(terms));
    }

    /// Returns the completed plan.
    #[track_caller]
    pub fn redrive_to_the_end(&self, terms: Value) -> Value {
        let plan = self.plan(terms);
        self.approve(&plan);
        self.wait_plan(plan["plan"].as_str().unwrap(), "completed")
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- status\n{:?}",
                self.try_cli(&["consumer", "status"]).map(Value::from).map(|it| it.to_string())
            );
        }
        for (number, process) in self.processes.lock().unwrap().iter().enumerate() {
            process.kill();
            if std::thread::panicking() {
                let log = process.log();
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- process {number}\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
            }
        }
        let suffixes =
            ["orders", "dlt", "refunds", "shadow", "valid", "dlq", "cases", "control", "holds", "inbox", "reports"];
        self.broker.discard(&suffixes.map(|it| self.topic(it)).each_ref().map(String::as_str));
    }
}

pub(super) fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            patch.into_iter().for_each(|(name, value)| merge(target.entry(name).or_insert(Value::Null), value));
            target.retain(|_, value| !value.is_null());
        }
        (target, patch) => *target = patch,
    }
}
