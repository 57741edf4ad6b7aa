//! The I/O around [`disruption_guard_engine`], which makes every decision. Each module imports only those above it.

pub mod api;

mod metrics;

mod shared;

mod webhook;

pub mod cli;

pub mod uninstall;

pub mod run;
