//! Child processes. None outlives the value that stands for it, and no server outlives this process, however it ends.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;

use crate::wait_until;

/// A command line, to be run to its end or handed to [`crate::Cluster::spawn`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, Option<OsString>)>,
    directory: Option<PathBuf>,
    stdin: String,
}

/// What a finished command left. `code` is -1 if a signal ended it.
#[derive(Clone, Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), args: Vec::new(), env: Vec::new(), directory: None, stdin: String::new() }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds arguments that are separated by white space. There is no quoting: use [`Run::arg`] for that.
    pub fn words(self, line: &str) -> Self {
        self.args(line.split_whitespace())
    }

    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((key.as_ref().to_owned(), Some(value.as_ref().to_owned())));
        self
    }

    pub fn without_env(mut self, key: impl AsRef<OsStr>) -> Self {
        self.env.push((key.as_ref().to_owned(), None));
        self
    }

    pub fn directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into());
        self
    }

    /// Text for standard input; a JSON value will do.
    pub fn stdin(mut self, input: impl std::fmt::Display) -> Self {
        self.stdin = input.to_string();
        self
    }

    /// At a lower priority.
    pub(crate) fn with_low_priority(self) -> Self {
        let args = [vec!["-n".into(), "5".into(), self.program.into()], self.args].concat();
        Self { program: "nice".into(), args, ..self }
    }

    /// Runs it to its end, whatever its exit code. Dropping the future kills it.
    pub async fn output(self) -> Result<Output> {
        let mut command = tokio::process::Command::from(self.command());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("starting {}", self.program.display()))?;
        let mut pipe = child.stdin.take().context("the child has no standard input")?;
        // A program may exit without reading its input, and its exit code tells more than the broken pipe.
        let feed = async move { pipe.write_all(self.stdin.as_bytes()).await.ok() };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
        Ok(Output {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Its standard output, or an error with all that it printed.
    pub async fn ok(self) -> Result<String> {
        let line = format!("{} {}", self.program.display(), self.args.join(OsStr::new(" ")).display());
        let Output { code, stdout, stderr } = self.output().await?;
        ensure!(code == 0, "`{line}` exited with {code}:\n{stdout}{stderr}");
        Ok(stdout)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args);
        for (key, value) in &self.env {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        command
    }
}

/// A process group whose leader reads a pipe from us. When the pipe closes, even by our SIGKILL, it kills the group.
#[derive(Debug)]
pub(crate) struct Group {
    leader: Child,
}

impl Group {
    /// `scratch` is removed when the group ends.
    pub(crate) fn new(scratch: &Path) -> Result<Self> {
        let mut command = Command::new("sh");
        command.args(["-c", r#"read -r _; rm -rf "$0"; kill -s KILL 0"#]).arg(scratch);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self { leader: command.spawn().context("starting sh")? })
    }

    pub(crate) fn spawn(&self, run: Run, log: PathBuf) -> Result<Process> {
        let group = self.leader.id().cast_signed();
        Ok(Process { child: spawn(&run, &log, group)?, run, log, group })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.leader.wait().ok();
    }
}

fn spawn(run: &Run, log: &Path, group: i32) -> Result<Child> {
    let log = File::options().create(true).append(true).open(log)?;
    let mut command = run.command();
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(group);
    command.spawn().with_context(|| format!("starting {}", run.program.display()))
}

/// A running server, with its output in a log file.
#[derive(Debug)]
#[must_use = "dropping a process kills it"]
pub struct Process {
    child: Child,
    run: Run,
    log: PathBuf,
    group: i32,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed, over all its restarts.
    pub fn read_log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(&self.log)?).into_owned())
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.is_running(), "cannot signal an exited process: see {}", self.log.display());
        Ok(kill(Pid::from_raw(self.pid().cast_signed()), signal)?)
    }

    /// SIGKILL. It is gone on return.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// SIGTERM, and how it then exited.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait_until_exit(60).await
    }

    pub async fn wait_until_exit(&mut self, seconds: u64) -> Result<ExitStatus> {
        let description = format!("the process logging to {} exits", self.log.display());
        wait_until(&description, seconds, async || Ok(self.child.try_wait()?)).await
    }

    /// Kills it if it still runs, and runs the same command again.
    pub fn respawn(&mut self) -> Result<()> {
        self.kill();
        self.child = spawn(&self.run, &self.log, self.group)?;
        Ok(())
    }

    /// Waits until `serves` says yes, and gives up at once, with the end of the log, if the process exits.
    pub async fn wait_until_serving(&mut self, mut serves: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
        let description = format!("the process logging to {} is ready", self.log.display());
        wait_until(&description, 180, async || Ok(!self.is_running() || serves().await?)).await?;
        let log = self.read_log()?;
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(10)..].join("\n");
        ensure!(self.is_running(), "the process logging to {} exited:\n{tail}", self.log.display());
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
