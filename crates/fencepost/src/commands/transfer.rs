//! Implements `fencepost export-tenant` and `fencepost import-tenant`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fencepost_engine::{MasterKey, TransferError, Transferred};
use fencepost_wire::Name;
use tempfile::NamedTempFile;

use super::Local;
use crate::logging::Level;
use crate::{config, server, usage_error};

#[derive(clap::Args)]
pub struct Export {
    slug: Name,
    /// The file to write, which must not exist
    file: PathBuf,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
pub struct Import {
    /// What `export-tenant` wrote
    file: PathBuf,
    /// Give the tenant another slug
    #[arg(long = "as", value_name = "SLUG")]
    slug: Option<Name>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
struct Shared {
    /// The file with the key that encrypts the export. `fencepost key generate` makes one
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
    #[command(flatten)]
    local: Local,
}

impl Shared {
    fn key(&self) -> Result<MasterKey> {
        config::read_master_key(&self.key_file)
    }
}

pub async fn export(Export { slug, file, shared }: Export) -> Result<()> {
    let config = shared.local.sources.resolve(Level::Warn)?;
    let key = shared.key()?;
    let cannot_write = || format!("cannot write {}", file.display());
    if file.exists() {
        return Err(usage_error(format!(
            "{}: it exists already",
            cannot_write()
        )));
    }
    // The file gets its name last, so that a failed export is not taken for a whole one.
    let folder = file
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let draft =
        NamedTempFile::new_in(folder.unwrap_or(Path::new("."))).with_context(cannot_write)?;
    let exported = server::with_engine(&config, async |engine| {
        engine
            .transfer
            .export(&slug, &key, draft.as_file())
            .await
            .map_err(explain)
    });
    let exported = exported.await?;
    draft.as_file().sync_all().with_context(cannot_write)?;
    draft.persist_noclobber(&file).with_context(cannot_write)?;
    shared.local.output.one(&exported, |Transferred { slug, rows }| {
        format!("Exported {slug}, with {rows} rows. Keep it suspended here, and delete it once it works elsewhere.")
    });
    Ok(())
}

pub async fn import(Import { file, slug, shared }: Import) -> Result<()> {
    let config = shared.local.sources.resolve(Level::Warn)?;
    let key = shared.key()?;
    let opened = File::open(&file)
        .map_err(|error| usage_error(format!("cannot read {}: {error}", file.display())))?;
    let imported = server::with_engine(&config, async |engine| {
        engine
            .transfer
            .import(slug, &key, BufReader::new(opened))
            .await
            .map_err(explain)
    });
    shared.local.output.one(&imported.await?, |Transferred { slug, rows }| {
        format!("Imported {slug}, with {rows} rows. Next: `fencepost tenant unsuspend {slug}` and `fencepost tenant resume {slug}`, and mint its tokens anew.")
    });
    Ok(())
}

fn explain(error: TransferError) -> anyhow::Error {
    match error {
        TransferError::Refused(why) => usage_error(why),
        other => other.into(),
    }
}
