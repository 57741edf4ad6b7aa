//! What is measured, and how it is printed. A process is always read from outside, through the kernel.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{Run, wait_until};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

pub fn print_heading(text: impl Display) {
    println!("\n{text}");
}

pub fn print_row(description: impl Display, figure: impl Display) {
    println!("  {:<58} {figure}", description.to_string());
}

/// Several timings of one thing.
#[derive(Default)]
pub struct Timings(Vec<Duration>);

impl Timings {
    pub async fn of(count: usize, mut once: impl AsyncFnMut(usize) -> Result<()>) -> Result<Self> {
        let mut times = Self::default();
        for round in 0..count {
            let began = Instant::now();
            once(round).await?;
            times.add(began.elapsed());
        }
        Ok(times)
    }

    /// Runs a command to its end. `check` exits with 1 when it has found an error, which is no failure here.
    pub async fn of_command(count: usize, command: &Run) -> Result<Self> {
        Self::of(count, async |_| {
            let output = command.clone().output().await?;
            ensure!(matches!(output.code, 0 | 1) && !output.stdout.is_empty(), "{command:?}: {}", output.stderr);
            Ok(())
        })
        .await
    }

    pub fn add(&mut self, time: Duration) {
        self.0.insert(self.0.partition_point(|other| *other < time), time);
    }

    pub fn median(&self) -> Duration {
        self.percentile(50)
    }

    /// By nearest rank, so the 99th of fewer than 100 is the worst.
    fn percentile(&self, percent: usize) -> Duration {
        self.0.get((self.0.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
    }
}

impl Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "median {:.1?}, p99 {:.1?}, of {}", self.median(), self.percentile(99), self.0.len())
    }
}

/// The processor time that a process has used, over all its threads.
pub fn read_cpu_time(pid: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(pid.cast_signed()))?.now()?.into())
}

/// The most that it has had resident, its own code included.
pub fn read_peak_megabytes(pid: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    Ok(peak.context("VmHWM not found in the process status")?.parse::<f64>()? * 1024. / 1e6)
}

/// The share of one core that it uses over the next `length`.
pub async fn measure_load(pid: u32, length: Duration) -> Result<f64> {
    let before = read_cpu_time(pid)?;
    tokio::time::sleep(length).await;
    Ok(read_cpu_time(pid)?.saturating_sub(before).div_duration_f64(length))
}

pub async fn wait_until_idle(pid: u32) -> Result<()> {
    wait_until("the process is idle", 900, async || Ok(measure_load(pid, Duration::from_secs(3)).await? < 0.01)).await
}
