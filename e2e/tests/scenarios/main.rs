//! Every scenario runs on a cluster of its own, with the operator under the chart's service account.

mod budgets;
mod commands;
mod faults;
mod gitops;
mod incidents;
mod monitoring;
mod packaging;
mod tenancy;
mod upgrade;
mod workloads;
