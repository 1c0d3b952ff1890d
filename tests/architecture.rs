//! The import rules. `src/lib.rs` shows the same order.

use std::path::{Path, PathBuf};

use regex::Regex;

const PURE: [&str; 6] = ["model", "payload", "topology", "protocol", "case", "decide"];
const IMPURE: [&str; 10] =
    ["telemetry", "kafka", "http", "worker", "operator", "console", "server", "app", "demo", "cli"];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Each file of a module as its module's name, its path, and its code without comments.
fn files() -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let describe = |path: PathBuf| {
        let module = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().replace(".rs", "");
        let text = std::fs::read_to_string(&path).unwrap();
        (module, path, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))
    };
    sources(root.clone())
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == "rs"))
        .map(describe)
        .filter(|(module, ..)| module != "lib" && module != "main")
        .collect()
}

fn assert_never(pattern: &str, applies_to: impl Fn(&str) -> bool) {
    let pattern = Regex::new(pattern).unwrap();
    for (_, path, code) in files().iter().filter(|(module, ..)| applies_to(module)) {
        assert_eq!(pattern.find(code).map(|it| it.as_str()), None, "in {}", path.display());
    }
}

#[test]
fn a_module_imports_only_from_those_before_it() {
    let order = [&PURE[..], &IMPURE].concat();
    assert!(files().iter().all(|(module, ..)| order.contains(&&**module)), "a module is missing from the order");
    for (index, module) in order.iter().enumerate().take(order.len() - 1) {
        assert_never(&format!(r"crate::(\{{[^;]*\b)?({})\b", order[index + 1..].join("|")), |it| it == *module);
    }
}

#[test]
fn the_pure_half_has_no_io_clock_or_chance() {
    let crates = r"\b(rdkafka|tokio|axum|hyper|tracing|prometheus|getrandom)::";
    let system = r"std::(fs|env|thread|process)|time::(\{.*)?(Instant|SystemTime)|::now\(|Rng::new|fastrand::[a-z]";
    assert_never(&format!("{crates}|{system}"), |module| PURE.contains(&module));
}

#[test]
fn only_the_kafka_module_knows_the_client_or_is_unsafe() {
    assert_never(r"rdkafka::|\bunsafe\b|unsafe_code", |module| module != "kafka");
}
