//! Reads a topology or a plan from disk, and lays its faults out as a compiler would.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};

use console::style;

use super::output::plain;
use crate::kafka;
use crate::topology::{self, Fault, Faults, PropertyFault, Surroundings, Topology};

#[derive(Debug, thiserror::Error)]
pub(super) enum BadFile {
    NotNamed,
    Unreadable(PathBuf, std::io::Error),
    Faulty(PathBuf, Vec<Fault>),
}

pub(super) fn topology(path: &Path) -> Result<Topology, BadFile> {
    Ok(File::open(path)?.topology()?.0)
}

pub(super) fn by_schema(path: &Path, schema: &serde_json::Value) -> Result<serde_json::Value, BadFile> {
    Ok(File::open(path)?.parse(|text, folder| topology::read_yaml(text, schema, folder))?.0)
}

/// Keeps its text, so that a rotation of credentials brings in no edit of this file.
pub(super) struct File<'a> {
    path: &'a Path,
    pub text: String,
}

impl<'a> File<'a> {
    pub fn open(path: &'a Path) -> Result<Self, BadFile> {
        Ok(Self { path, text: read_text(path).map_err(|error| BadFile::Unreadable(path.to_owned(), error))? })
    }

    pub fn topology(&self) -> Result<(Topology, Vec<PathBuf>), BadFile> {
        self.parse(Topology::parse)
    }

    fn parse<T>(
        &self,
        parse: impl Fn(&str, &dyn Surroundings) -> Result<T, Faults>,
    ) -> Result<(T, Vec<PathBuf>), BadFile> {
        let folder = Folder(self.path.parent().unwrap_or(Path::new("")), RefCell::default());
        let parsed = parse(&self.text, &folder).map_err(|it| BadFile::Faulty(self.path.to_owned(), it.sorted()))?;
        Ok((parsed, folder.1.into_inner()))
    }
}

/// UTF-8, or what a byte order mark says.
pub(super) fn read_text(path: &Path) -> std::io::Result<String> {
    match encoding_rs::UTF_8.decode(&std::fs::read(path)?) {
        (text, _, false) => Ok(text.into()),
        _ => Err(std::io::Error::other("it is not UTF-8 text")),
    }
}

/// With the files of credentials that have been asked for.
struct Folder<'a>(&'a Path, RefCell<Vec<PathBuf>>);

impl Surroundings for Folder<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn read(&self, path: &str) -> Result<String, String> {
        read_text(&self.0.join(path)).map_err(|error| error.to_string())
    }

    fn locate_secret(&self, path: &str) -> String {
        let path = self.0.join(path);
        self.1.borrow_mut().push(path.clone());
        path.to_string_lossy().into()
    }

    fn check_kafka_property(&self, name: &str, value: &str) -> Result<(), PropertyFault> {
        kafka::check_property(name, value)
    }
}

impl fmt::Display for BadFile {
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
