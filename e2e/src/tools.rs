//! The Go programs pinned under `e2e/tools`. Each module is built once, into a cache outside the checkout that is
//! keyed by the module's files, and a folder of that cache is either complete or absent.
//!
//! A module's programs are its `tool` directives, or its own `main.go` under the module's name. A line
//! `// build tags: a,b` in its `go.mod` sets tags. `E2E_KARPENTER=1.5` selects `karpenter-1.5` in place of `karpenter`.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::{Run, resolve_checkout_path};

/// The path of `program`, which is built first if need be.
pub async fn tool(module: &str, program: &str) -> Result<PathBuf> {
    let path = ensure_built(module).await?.join(program);
    ensure!(path.exists(), "e2e/tools/{module} builds no program called {program}");
    Ok(path)
}

/// Builds every module that the scenarios use, at the versions that the environment selects.
pub async fn build_tools() -> Result<()> {
    for directory in list_sorted_entries(&resolve_checkout_path("e2e/tools"))? {
        let module = directory.file_name().unwrap_or_default().to_string_lossy();
        let is_other_version = module.ends_with(|last: char| last.is_ascii_digit()) && module.contains('-');
        if directory.join("go.mod").exists() && !is_other_version {
            ensure_built(&module).await?;
            ensure_built(&select_module(&module)).await?;
        }
    }
    Ok(())
}

/// The `go` command in the directory of `module`.
pub fn go(module: &str) -> Run {
    Run::new("go").directory(get_module_directory(module)).env("CGO_ENABLED", "0").env("GOWORK", "off")
}

/// The module that stands for `module` in this run.
pub(crate) fn select_module(module: &str) -> String {
    match std::env::var(format!("E2E_{}", module.to_uppercase())) {
        Ok(version) if !version.is_empty() => format!("{module}-{version}"),
        _ => module.to_owned(),
    }
}

pub(crate) fn ensure_cache_directory() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache"))).unwrap_or_else(std::env::temp_dir);
    let cache = base.join("disruption-guard-e2e");
    fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
    Ok(cache)
}

fn get_module_directory(module: &str) -> PathBuf {
    resolve_checkout_path("e2e/tools").join(module)
}

async fn ensure_built(module: &str) -> Result<PathBuf> {
    let mut key = DefaultHasher::new();
    hash_files(&get_module_directory(module), &mut key).with_context(|| format!("reading e2e/tools/{module}"))?;
    let directory = ensure_cache_directory()?.join(format!("{module}-{:016x}", key.finish()));
    if directory.exists() {
        return Ok(directory);
    }
    let lock = File::create(directory.with_added_extension("lock"))?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if !directory.exists() {
        let partial = directory.with_added_extension("partial");
        fs::create_dir_all(&partial)?;
        build(module, &partial).await?;
        fs::rename(&partial, &directory)?;
    }
    Ok(directory)
}

async fn build(module: &str, into: &Path) -> Result<()> {
    let go_mod = fs::read_to_string(get_module_directory(module).join("go.mod"))?;
    let after = |prefix: &str| go_mod.lines().find_map(|line| line.trim().strip_prefix(prefix)?.split(' ').next());
    // Kubernetes reads its own version, and with it the APIs that it serves, from this variable.
    let version =
        after("k8s.io/kubernetes v").map(|version| format!(" -X k8s.io/component-base/version.gitVersion=v{version}"));
    let mut run = go(module).args(["build", "-buildvcs=false", "-gcflags=all=-dwarf=false", "-ldflags"]);
    run = run.arg(format!("-s -w{}", version.unwrap_or_default()));
    if let Some(tags) = after("// build tags: ") {
        run = run.args(["-tags", tags]);
    }
    run = if get_module_directory(module).join("main.go").exists() {
        run.arg("-o").arg(into.join(module)).arg(".")
    } else {
        run.arg("-o").arg(into).arg("tool")
    };

    // Straight to stderr, since the test harness holds back what `eprintln!` prints.
    let say = |text: String| writeln!(std::io::stderr(), "e2e/tools/{module}: {text}");
    say("building; this happens once, and can take minutes".to_owned())?;
    let started = Instant::now();
    let mut running = std::pin::pin!(run.ok());
    loop {
        match tokio::time::timeout(Duration::from_secs(30), &mut running).await {
            Ok(result) => break result.map(drop)?,
            Err(_) => say(format!("still building after {} s", started.elapsed().as_secs()))?,
        }
    }
    Ok(say(format!("built in {} s", started.elapsed().as_secs()))?)
}

fn hash_files(directory: &Path, key: &mut DefaultHasher) -> Result<()> {
    for path in list_sorted_entries(directory)? {
        path.file_name().hash(key);
        if path.is_dir() {
            hash_files(&path, key)?;
        } else {
            fs::read(&path)?.hash(key);
        }
    }
    Ok(())
}

fn list_sorted_entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
