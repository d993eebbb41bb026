//! Workflows and their runs.

mod batches;
mod checks;
mod cli;
mod control;
mod crashes;
mod evidence;
mod flow;
mod model;
mod outsiders;
mod people;
mod sizes;
mod starts;
mod steps;
