pub mod apply;
pub mod demo;
pub mod hook;
pub mod key;
pub mod runner;
pub mod task;
pub mod tenant;
pub mod token;
