//! What users build: the image, and `cargo install` from outside the checkout. All share `target`, and the flags of
//! `make binary`, so that the dependencies are compiled once. They must run one at a time.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use disruption_guard_e2e::{
    Cluster, Karpenter, Operator, OperatorOptions, Pool, Port, RELEASE, Run, guard, http_get, resolve_checkout_path,
    tool, wait_until,
};
use serde_json::{Value, json};

use super::assert_pdb_is_created;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tokio::test]
#[ignore = "a release build: make test-packaging"]
async fn runs_operator_from_pushed_image() -> Result<()> {
    let make = Run::new("make").directory(resolve_checkout_path(""));
    make.clone().arg("image").ok().await?;

    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).start().await?;
    let port = Port::reserve()?;
    let crane = Run::new(tool("crane", "crane").await?).env("DOCKER_CONFIG", cluster.directory());
    let mut registry = cluster.spawn("registry", crane.clone().words(&format!("registry serve --address {port}")))?;
    registry.wait_until_serving(async || Ok(http_get(port.address(), "/v2/").await?.0 == 200)).await?;
    let image = format!("{port}/disruption-guard:{VERSION}");
    make.words(&format!("push IMAGE={image}")).env("DOCKER_CONFIG", cluster.directory()).ok().await?;

    let config: Value = serde_json::from_str(&crane.clone().args(["config", &image]).ok().await?)?;
    assert_eq!(config["config"], json!({"User": "65532:65532", "Entrypoint": ["/disruption-guard"], "Cmd": ["run"]}));
    let root = cluster.directory().join("root");
    fs::create_dir(&root)?;
    crane.args(["export", &image, "../files.tar"]).directory(&root).ok().await?;
    assert_eq!(Run::new("tar").words("-xvf ../files.tar").directory(&root).ok().await?.trim(), "disruption-guard");

    let _operator = start_operator_from(&cluster, write_container_script(&root).await?).await?;
    assert_pdb_is_created(&cluster, "shop").await?;

    // Kathmandu is 5:45 ahead of UTC all year.
    cluster.apply(Pool::new("default")).await?;
    let blackouts = json!([{"name": "trading", "from": "09:00", "to": "10:00"}]);
    let spec = json!({"nodePools": {}, "timeZone": "Asia/Kathmandu", "leadTime": "0m", "blackouts": blackouts});
    cluster.apply(guard(RELEASE, "platform", spec)).await?;
    wait_until("the blackout is written for 03:15 UTC", 60, async || {
        let ours = cluster.list_our_budgets("default").await?;
        Ok(ours.iter().filter_map(|entry| entry["schedule"].as_str()).any(|schedule| schedule.starts_with("15 3 ")))
    })
    .await
}

#[tokio::test]
#[ignore = "a release build: make test-packaging"]
async fn installs_operator_from_git_url() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let url = format!("file://{}", resolve_checkout_path("").display());
    install_and_run(cargo(outside.path()).args(["install", "--git", &url, "disruption-guard"]), outside.path()).await
}

#[tokio::test]
#[ignore = "a release build: make test-packaging"]
async fn installs_operator_from_packaged_crates() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let package =
        cargo(&resolve_checkout_path("")).words("package -p disruption-guard -p disruption-guard-crds --no-verify");
    package.words("--allow-dirty --target-dir").arg(outside.path()).ok().await?;
    for name in ["disruption-guard", "disruption-guard-crds"] {
        Run::new("tar").words(&format!("-xzf package/{name}-{VERSION}.crate")).directory(outside.path()).ok().await?;
    }
    // The API crate is not published, so its package stands in for the registry's copy.
    let patch = format!("patch.crates-io.disruption-guard-crds.path='../disruption-guard-crds-{VERSION}'");
    let cargo = cargo(&outside.path().join(format!("disruption-guard-{VERSION}")));
    cargo.clone().args(["update", "--workspace", "--config", &patch]).ok().await?;
    install_and_run(cargo.args(["install", "--path", ".", "--config", &patch]), outside.path()).await
}

fn cargo(directory: &Path) -> Run {
    Run::new(env!("CARGO")).directory(directory)
}

async fn install_and_run(install: Run, root: &Path) -> Result<()> {
    // Cargo takes a git checkout never to change, and would install whatever the shared folder holds of our crates.
    let clean = "clean --release --target host-tuple -p disruption-guard -p disruption-guard-crds --target-dir target";
    cargo(&resolve_checkout_path("")).words(clean).ok().await?;
    // Another level saves minutes, and `make binary` can never take this build for its own.
    let install = install.words("--config profile.release.package.disruption-guard.opt-level=0");
    let install = install.words("--locked --target host-tuple").env("RUSTFLAGS", "-C target-feature=+crt-static");
    install.arg("--target-dir").arg(resolve_checkout_path("target")).arg("--root").arg(root).ok().await?;
    let cluster = Cluster::builder().karpenter(Karpenter::CrdsOnly).start().await?;
    let _operator = start_operator_from(&cluster, root.join("bin/disruption-guard")).await?;
    assert_pdb_is_created(&cluster, "shop").await
}

async fn start_operator_from(cluster: &Cluster, binary: PathBuf) -> Result<Operator> {
    cluster.start_operator_with(OperatorOptions { binary: Some(binary), ..OperatorOptions::default() }).await
}

/// A program that runs the image's binary as a container would: as its user, seeing only the image, a kubeconfig, and
/// the random devices that every runtime provides.
async fn write_container_script(root: &Path) -> Result<PathBuf> {
    let program = root.with_file_name("container");
    let script = format!(
        r#"#!/bin/sh -e
cd "{root}"
"{kubectl}" config view --raw --flatten > kubeconfig
mkdir -p dev
touch dev/random dev/urandom
KUBECONFIG=/kubeconfig exec unshare --map-root-user --mount sh -ec '
    for device in random urandom; do mount --bind /dev/$device dev/$device; done
    exec unshare --map-user=65532 --map-group=65532 --root=. /disruption-guard "$@"' sh "$@"
"#,
        kubectl = tool("kubernetes", "kubectl").await?.display(),
        root = root.display(),
    );
    fs::write(&program, script)?;
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
    Ok(program)
}
