//! A short form of each replay, under the guard's arm. What compares arms is left to `make replay`.

use anyhow::Result;
use disruption_guard_e2e::incidents::{Arm, Form, Incident};

async fn assert_incident_requirements(incident: Incident, arm: Arm) -> Result<()> {
    let outcome = incident.run(arm, Form::Short).await?;
    assert!(
        outcome.violations.is_empty(),
        "{:#?}\n{:?}\n{:#?}",
        outcome.violations,
        outcome.cells(),
        outcome.reading.disruptions
    );
    Ok(())
}

#[tokio::test]
async fn avoids_downtime_when_every_node_drifts() -> Result<()> {
    assert_incident_requirements(Incident::Drift, Arm::FastGuard).await
}

#[tokio::test]
async fn avoids_downtime_during_consolidation() -> Result<()> {
    assert_incident_requirements(Incident::Consolidation, Arm::FastGuard).await
}

#[tokio::test]
async fn avoids_downtime_when_cohort_expires() -> Result<()> {
    assert_incident_requirements(Incident::Cohort, Arm::Guard).await
}

#[tokio::test]
async fn stops_drift_when_nodes_fail() -> Result<()> {
    assert_incident_requirements(Incident::DeadNodes, Arm::Guard).await
}

#[tokio::test]
async fn stops_drift_when_zone_fails() -> Result<()> {
    assert_incident_requirements(Incident::DeadZone, Arm::Guard).await
}

#[tokio::test]
async fn provisions_nodes_before_scheduled_scale_out() -> Result<()> {
    assert_incident_requirements(Incident::Morning, Arm::Guard).await
}

#[tokio::test]
async fn retains_peak_capacity_when_replicas_flap() -> Result<()> {
    assert_incident_requirements(Incident::Flap, Arm::Guard).await
}

#[tokio::test]
async fn replaces_expiring_nodes_before_blackout() -> Result<()> {
    assert_incident_requirements(Incident::BlackoutExpiry, Arm::Guard).await
}
