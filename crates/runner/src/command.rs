//! The child process, in a process group of its own so that all that it starts can be ended with it.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, io};

use fencepost_wire::{Json, Lease, Task, limits};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{AccessFlags, Pid, access};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::Settings;

/// Between SIGTERM and SIGKILL. It is short because another attempt may already be starting.
const KILL_GRACE: Duration = Duration::from_secs(2);
/// How long after the command's exit its output is still read, should something outside its group hold a pipe.
const PIPE_GRACE: Duration = Duration::from_secs(1);
/// How much of the end of standard error a failure's reason quotes.
const STDERR_TAIL_BYTES: usize = 2_000;
/// Waits for its input to close, which happens however the runner dies, and then kills the command's group.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read _; kill -KILL "-$0""#;
const CREDENTIALS: [&str; 6] = [
    "DATABASE_URL",
    "FENCEPOST_TOKEN",
    "FENCEPOST_MASTER_KEY",
    "FENCEPOST_MASTER_KEY_FILE",
    "FENCEPOST_DATABASE_URL",
    "FENCEPOST_HOOK_SECRET",
];

pub(crate) fn exists(program: &OsStr) -> bool {
    let runnable = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.as_encoded_bytes().contains(&b'/') {
        return runnable(Path::new(program));
    }
    env::split_paths(&env::var_os("PATH").unwrap_or("/usr/bin:/bin".into()))
        .any(|directory| runnable(&directory.join(program)))
}

pub(crate) struct Report {
    pub result: Option<Json>,
    pub failure: Option<String>,
    pub retry: bool,
}

impl Report {
    pub fn failure(reason: String) -> Self {
        Self { result: None, failure: Some(reason), retry: true }
    }
}

/// What the command reads.
#[derive(Serialize)]
struct Input<'a> {
    #[serde(flatten)]
    task: &'a Task,
    agent_instruction: Option<&'a str>,
}

pub(crate) struct Process {
    child: Child,
    group: Group,
    input: Json,
    /// Killed when dropped, before its input closes.
    _watchdog: Child,
}

impl Process {
    pub fn start(settings: &Settings, lease: &Lease) -> io::Result<Self> {
        let mut command = Command::new(&settings.program);
        for name in CREDENTIALS {
            command.env_remove(name);
        }
        let child = command
            .args(&settings.arguments)
            .env("FENCEPOST_TASK_ID", lease.task.id.to_string())
            .env("FENCEPOST_ATTEMPT_NUMBER", lease.attempt.number.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let group = Group(child.id().map(|pid| Pid::from_raw(pid.cast_signed())));
        let mut watchdog = Command::new("/bin/sh");
        watchdog
            .args(["-c", WATCHDOG])
            .args(child.id().map(|pid| pid.to_string()))
            .env_clear()
            .process_group(0);
        let watchdog = watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let input =
            Json::of(&Input { task: &lease.task, agent_instruction: lease.agent_instruction.as_deref() });
        Ok(Self { child, group, input, _watchdog: watchdog })
    }

    /// Feeds the command, waits for it, and ends whatever it left running.
    pub async fn finish(&mut self) -> Report {
        let (stdin, stdout, stderr) =
            (self.child.stdin.take(), self.child.stdout.take(), self.child.stderr.take());
        let (mut output, mut error_tail) = (Vec::new(), Vec::new());
        let status = {
            let feed = async {
                // A command need not read its input.
                let _ = stdin?.write_all(format!("{}\n", self.input.as_str()).as_bytes()).await;
                Some(())
            };
            let mut pipes = std::pin::pin!(async {
                tokio::join!(feed, keep_start(stdout, &mut output), relay(stderr, &mut error_tail))
            });
            let mut exit = std::pin::pin!(async {
                let status = self.child.wait().await;
                self.group.end();
                status
            });
            tokio::select! {
                _ = &mut pipes => exit.await,
                status = &mut exit => {
                    let _ = timeout(PIPE_GRACE, pipes).await;
                    status
                }
            }
        };
        match status {
            Ok(status) => report(status, &output, &error_tail),
            Err(error) => Report::failure(format!("the command could not be waited for: {error}")),
        }
    }

    pub async fn kill(mut self) {
        self.group.signal(Some(Signal::SIGTERM));
        let all_gone = async {
            let _ = self.child.wait().await;
            while self.group.signal(None) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = timeout(KILL_GRACE, all_gone).await;
        self.group.end();
        let _ = self.child.wait().await;
    }
}

/// `None` once it has been ended, since the id may then be reused.
struct Group(Option<Pid>);

impl Group {
    /// Returns whether the group has any process.
    fn signal(&self, signal: Option<Signal>) -> bool {
        self.0.is_some_and(|group| killpg(group, signal).is_ok())
    }

    fn end(&mut self) {
        self.signal(Some(Signal::SIGKILL));
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
    }
}

/// Keeps one byte more than a result may have, and reads the rest so that the command is not blocked.
async fn keep_start(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) -> Option<()> {
    let mut start = pipe?.take(limits::PAYLOAD_BYTES as u64 + 1);
    while start.read_buf(kept).await.ok()? > 0 {}
    tokio::io::copy(&mut start.into_inner(), &mut tokio::io::sink()).await.ok().map(drop)
}

/// Passes standard error on to the runner's own, and keeps its end.
async fn relay(pipe: Option<impl AsyncRead + Unpin>, tail: &mut Vec<u8>) -> Option<()> {
    let (mut pipe, mut chunk, mut own) = (pipe?, vec![0; 8192], tokio::io::stderr());
    loop {
        let length = pipe.read(&mut chunk).await.ok().filter(|length| *length > 0)?;
        tail.extend_from_slice(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
        let _ = own.write_all(&chunk[..length]).await;
    }
}

fn report(status: ExitStatus, output: &[u8], error_tail: &[u8]) -> Report {
    let text = String::from_utf8_lossy(output);
    let parsed = serde_json::from_str::<Json>(text.trim_start_matches('\u{feff}')).ok();
    let result = parsed.filter(|json| json.depth() <= limits::JSON_DEPTH).unwrap_or_else(|| Json::of(&text));
    let fits = output.len().max(result.as_str().len()) <= limits::PAYLOAD_BYTES;
    if !status.success() {
        let reason = format!("the command ended with {status}\n{}", String::from_utf8_lossy(error_tail));
        return Report {
            result: (fits && !output.is_empty()).then_some(result),
            ..Report::failure(reason.trim_end().into())
        };
    }
    if !fits {
        let reason = format!(
            "the command succeeded, but its output is over the limit of {}",
            limits::describe(limits::PAYLOAD_BYTES)
        );
        // Running it again would repeat its work and fail in the same way.
        return Report { retry: false, ..Report::failure(reason) };
    }
    Report { result: Some(result), failure: None, retry: true }
}
