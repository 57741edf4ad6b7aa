//! Whether a workload is protected against a threat. Status, findings, the forecast and the metrics only render this.

mod drain;
mod loss;
mod outcome;
mod view;

pub use drain::{DrainAnalysis, PinDefect};
pub use loss::{LossAnalysis, LostNodes};
pub use outcome::{ExposureReason, Protection, ReadError, Threat, Verdict};
pub use view::{WorkloadView, list_workload_views};

/// The verdict on `view` for `threat`. `drain` must be the analysis of the workload's own namespace.
pub fn compute_verdict<'a>(
    drain: &DrainAnalysis<'a>,
    loss: &LossAnalysis<'a>,
    view: &WorkloadView<'a>,
    threat: Threat,
) -> Verdict<'a> {
    match threat {
        Threat::Drain => drain.compute_drain_verdict(view),
        Threat::Deadline => drain.compute_deadline_verdict(view),
        Threat::NodeLoss => loss.compute_loss_verdict(view, &LostNodes::Worst(1)),
        Threat::ZoneLoss => loss.compute_loss_verdict(view, &LostNodes::WorstZone),
    }
}
