//! One suite for all the SDKs. Each case runs every SDK at once, in a tenant of its own.

mod clients;
mod faults;
mod features;
mod installs;
mod languages;
mod proxy;
mod rust_worker;
mod scene;
