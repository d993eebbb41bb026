use anyhow::Result;
use fencepost_engine::MasterKey;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print a new master key
    Generate,
}

pub fn run(Action::Generate: Action) -> Result<()> {
    say!("{}", MasterKey::generate().reveal());
    Ok(())
}
