//! Every sample, and every guard that the docs show, is accepted by a real API server and by the operator.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use disruption_guard_e2e::{Cluster, Karpenter, get_name, resolve_checkout_path};
use serde_json::Value;

fn list_files(directory: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let paths =
        fs::read_dir(resolve_checkout_path(directory))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| path.extension().is_some_and(|found| found == extension)).collect())
}

/// Each runs from its `apiVersion` to the end of its code block, here-document or YAML document.
fn extract_guards(text: &str) -> Vec<String> {
    let lines: Vec<_> = text.lines().collect();
    let starts = (0..lines.len()).filter(|at| lines[*at].trim_start().starts_with("apiVersion: disruptionguard.dev/"));
    let ends = |line: &str| ["```", "EOF", "---"].iter().any(|end| line.trim_start().starts_with(end));
    starts.map(|at| lines[at..].iter().copied().take_while(|line| !ends(line)).collect::<Vec<_>>().join("\n")).collect()
}

#[tokio::test]
async fn accepts_guards_from_samples_and_docs() -> Result<()> {
    let cluster = Cluster::builder().quick().karpenter(Karpenter::CrdsOnly).start().await?;
    let _operator = cluster.start_operator().await?;
    let samples = list_files("config/samples", "yaml")?;
    let mut applied = 0;
    for path in [samples.clone(), list_files("docs", "md")?, list_files("", "md")?].concat() {
        for text in extract_guards(&fs::read_to_string(&path)?) {
            let apply = async {
                let written: Value = serde_saphyr::from_str(&text)?;
                let namespace = written["metadata"]["namespace"].as_str().unwrap_or("default");
                if cluster.find("Namespace", namespace).await?.is_none() {
                    cluster.kubectl(&format!("create namespace {namespace}")).ok().await?;
                }
                let checked = cluster.cli("check -f -").await?.stdin(&text).output().await?;
                ensure!(checked.code == 0, "{checked:?}");
                cluster.kubectl(&format!("apply -n {namespace} -f -")).stdin(&text).ok().await?;
                let key = format!("{namespace}/{}", get_name(&written));
                cluster.wait_until_condition(&key, "Ready", true).await?;
                cluster.delete("DisruptionGuard", &key).await
            };
            apply.await.with_context(|| format!("in {}:\n{text}", path.display()))?;
            applied += 1;
        }
    }
    assert!(applied >= samples.len() && !samples.is_empty());
    Ok(())
}
