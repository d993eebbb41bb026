//! The binary, as a child process.

use std::ffi::OsStr;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{PATIENCE, Value, assert_says, eventually};

/// Builds a command for the binary that has none of the developer's settings and never uses the
/// default port.
pub fn fencepost(arguments: &[&str]) -> Command {
    // The long run of the fault harness is for a release build.
    let binary = std::env::var_os("FENCEPOST_BINARY");
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_fencepost").into()));
    command
        .args(arguments)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("FENCEPOST_LISTEN", "127.0.0.1:0");
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Has another program, with these arguments of its own, start the command in the command's
/// environment and folder.
pub fn started_by(program: impl AsRef<OsStr>, arguments: &[&str], command: &Command) -> Command {
    let command = command.as_std();
    let mut outer = Command::new(program);
    outer
        .args(arguments)
        .arg(command.get_program())
        .args(command.get_args());
    outer.env_clear().envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    outer
        .current_dir(command.get_current_dir().unwrap())
        .kill_on_drop(true);
    outer
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks the exit code, and that standard error says each of these things.
    #[track_caller]
    pub fn fails(&self, code: i32, phrases: &[&str]) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert_says(&self.stderr, phrases);
    }
}

pub async fn run(command: &mut Command) -> Finished {
    Process::start(command).finish().await
}

/// A child process that is killed when dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits for the rest of the line of standard output that has this phrase.
    pub async fn until_printed(&mut self, phrase: &str) -> String {
        eventually(phrase, async || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "it exited: {}",
                self.log()
            );
            Some(
                self.stdout()
                    .split_once(phrase)?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        })
        .await
    }

    pub async fn until_logged(&self, phrase: &str) {
        eventually(phrase, async || self.log().contains(phrase).then_some(())).await;
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(&self.child.id().unwrap().to_string(), signal);
    }

    /// Returns the process's peak resident memory.
    #[cfg(target_os = "linux")]
    pub fn peak_mebibytes(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap())).unwrap();
        let kibibytes = status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap();
        kibibytes.parse::<u64>().unwrap() >> 10
    }

    pub async fn finish(&mut self) -> Finished {
        let status = timeout(PATIENCE, self.child.wait())
            .await
            .unwrap_or_else(|_| panic!("it did not exit: {}", self.log()));
        Finished {
            code: status.unwrap().code(),
            stdout: self.stdout(),
            stderr: self.log(),
        }
    }

    pub async fn stop(&mut self, signal: Signal) -> Finished {
        self.signal(signal);
        self.finish().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let troubles: Vec<_> = log
                .lines()
                .filter(|line| !line.contains(r#""level":"INFO""#))
                .take(20)
                .collect();
            eprintln!("{}", troubles.join("\n"));
        }
    }
}

pub struct Server {
    pub process: Process,
    pub url: String,
}

impl Server {
    pub async fn start(command: &mut Command) -> Self {
        let mut process = Process::start(command);
        Self {
            url: process.until_printed("Fencepost is serving at ").await,
            process,
        }
    }
}

pub fn send_signal(pid: &str, signal: Signal) {
    kill(Pid::from_raw(pid.trim().parse().unwrap()), signal).unwrap();
}

/// A dead process that nobody has reaped counts as gone.
pub fn is_running(pid: &str) -> bool {
    match std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => kill(Pid::from_raw(pid.trim().parse().unwrap()), None).is_ok(),
    }
}
