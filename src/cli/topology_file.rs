//! Reads a topology from disk, and lays its faults out as a compiler would.

use std::fmt;
use std::path::{Path, PathBuf};

use console::style;

use super::output::plain;
use crate::kafka;
use crate::topology::{Fault, PropertyFault, Surroundings, Topology};

#[derive(Debug, thiserror::Error)]
pub(super) enum BadTopology {
    NotNamed,
    Unreadable(PathBuf, std::io::Error),
    Faulty(PathBuf, Vec<Fault>),
}

pub(super) fn load(path: &Path) -> Result<Topology, BadTopology> {
    let text = std::fs::read_to_string(path).map_err(|error| BadTopology::Unreadable(path.to_owned(), error))?;
    let folder = Folder(path.parent().unwrap_or(Path::new("")));
    Topology::parse(&text, &folder).map_err(|faults| BadTopology::Faulty(path.to_owned(), faults.sorted()))
}

struct Folder<'a>(&'a Path);

impl Surroundings for Folder<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn read(&self, path: &str) -> Result<String, String> {
        std::fs::read_to_string(self.0.join(path)).map_err(|error| error.to_string())
    }

    fn check_kafka_property(&self, name: &str, value: &str) -> Result<(), PropertyFault> {
        kafka::check_property(name, value)
    }
}

impl fmt::Display for BadTopology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (error, cure) = (style("error:").for_stderr().red().bold(), style("cure:").for_stderr().cyan());
        match self {
            Self::NotNamed => write!(f, "{error} no topology is named\n  {cure} pass -t FILE, or set INQUEST_TOPOLOGY"),
            Self::Unreadable(path, why) => {
                write!(f, "{error} cannot read {}: {why}\n  {cure} name a YAML file saved as UTF-8", path.display())
            }
            Self::Faulty(path, faults) => {
                for Fault { line, setting, problem, cure: how } in faults {
                    let place = style(format!("{}:{line}:", path.display())).for_stderr().bold();
                    let setting = if setting.is_empty() { String::new() } else { format!("{setting}: ") };
                    writeln!(f, "{place} {error} {}\n  {cure} {}", plain(&format!("{setting}{problem}")), plain(how))?;
                }
                write!(
                    f,
                    "{} {} in {}",
                    faults.len(),
                    if faults.len() == 1 { "fault" } else { "faults" },
                    path.display()
                )
            }
        }
    }
}
