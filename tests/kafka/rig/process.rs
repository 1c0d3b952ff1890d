//! Processes and folders that end with the test run, even when it is killed.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use super::wait_for;

/// Its input closes when the tests end, however they do.
const JANITOR: &str = r#"
cat >/dev/null
for pid in $(ls "$0/pids"); do kill -s KILL -- "-$pid"; done
rm -rf "$0"; sleep 1; rm -rf "$0"
"#;

static RUN: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = TempDir::with_prefix("inquest-tests-").unwrap().keep();
    fs::create_dir(root.join("pids")).unwrap();
    let mut janitor = Command::new("sh");
    janitor.args(["-c", JANITOR]).arg(&root).process_group(0);
    (root, janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
});

pub fn folder() -> TempDir {
    TempDir::new_in(&RUN.0).unwrap()
}

/// A loopback port whose successor is free too. It is below the ephemeral range, so it stays free while closed.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(20_000..30_000).into());
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(2, Ordering::Relaxed));
    ports.find(|&port| is_free(port) && is_free(port + 1)).unwrap()
}

pub struct Process {
    child: Mutex<Child>,
    pid: String,
    folder: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let folder = folder();
        let log = File::create(folder.path().join("log")).unwrap();
        command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap_or_else(|why| panic!("cannot run {:?}: {why}", command.get_program()));
        let pid = child.id().to_string();
        File::create(RUN.0.join("pids").join(&pid)).unwrap();
        Self { child: child.into(), pid, folder }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into()
    }

    /// The first group of `pattern`, once the log has it.
    #[track_caller]
    pub fn wait_log(&self, pattern: &str) -> String {
        let regex = regex::Regex::new(pattern).unwrap();
        wait_for(pattern, || Some(regex.captures(&self.log())?.get(1).map_or("", |it| it.as_str()).to_owned()))
    }

    pub fn signal(&self, name: &str) {
        assert!(self.is_running(), "it has already ended:\n{}", self.log());
        assert!(Command::new("kill").args(["-s", name, &self.pid]).status().unwrap().success());
    }

    pub fn is_running(&self) -> bool {
        self.ended().is_none()
    }

    #[track_caller]
    pub fn exit_code(&self) -> Option<i32> {
        wait_for("the process to end", || self.ended()).code()
    }

    #[track_caller]
    pub fn terminate(&self) {
        self.signal("TERM");
        assert_eq!(self.exit_code(), Some(0));
    }

    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        let _ = child.kill().and_then(|()| child.wait());
        self.forget();
    }

    fn ended(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap().inspect(|_| self.forget())
    }

    /// The id may now go to a stranger, whom the janitor must not kill.
    fn forget(&self) {
        let _ = fs::remove_file(RUN.0.join("pids").join(&self.pid));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A script of this repository.
pub fn program(path: &str) -> Command {
    Command::new(format!("{}/{path}", env!("CARGO_MANIFEST_DIR")))
}
