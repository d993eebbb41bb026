//! The file that holds an exported tenant.
//!
//! After its first line and a random id come frames, each behind its length. A frame is compressed
//! JSON, encrypted for its place in this very file. So a frame that is changed, moved or missing is
//! noticed.

use std::io::{Read, Write};

use fencepost_wire::{Json, Jwk, Name, TenantId};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::TransferError;
use crate::access::keys::encryption::{Cipher, MasterKey};

const FIRST_LINE: &[u8] = b"Fencepost tenant export 1\n";

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub schema_version: usize,
    pub tenant: TenantId,
    pub slug: Name,
    /// The public keys that have signed the tenant's receipts and checkpoints.
    pub keys: Vec<Jwk>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Frame {
    Header(Header),
    Rows { table: String, rows: Vec<Json> },
    End,
}

pub(super) struct ExportFile<F> {
    file: F,
    cipher: Cipher,
    id: Uuid,
    frames: u64,
}

impl<F> ExportFile<F> {
    fn new(file: F, key: &MasterKey, id: Uuid) -> Self {
        Self {
            file,
            cipher: key.cipher(),
            id,
            frames: 0,
        }
    }

    fn next_place(&mut self) -> String {
        self.frames += 1;
        format!("frame {} of the export {}", self.frames, self.id)
    }
}

impl<F: Write> ExportFile<F> {
    pub fn create(mut file: F, key: &MasterKey) -> Result<Self, TransferError> {
        let id = Uuid::new_v4();
        file.write_all(&[FIRST_LINE, id.as_bytes()].concat())?;
        Ok(Self::new(file, key, id))
    }

    pub fn write(&mut self, frame: &Frame) -> Result<(), TransferError> {
        let mut compressor = DeflateEncoder::new(Vec::new(), Compression::fast());
        compressor.write_all(Json::of(frame).as_str().as_bytes())?;
        let place = self.next_place();
        let encrypted = self.cipher.encrypt(&place, &compressor.finish()?);
        self.file
            .write_all(&(encrypted.len() as u64).to_be_bytes())?;
        Ok(self.file.write_all(&encrypted)?)
    }
}

impl<F: Read> ExportFile<F> {
    pub fn open(mut file: F, key: &MasterKey) -> Result<Self, TransferError> {
        let start = read_up_to(&mut file, FIRST_LINE.len() as u64 + 16)?;
        let id = start
            .strip_prefix(FIRST_LINE)
            .and_then(|id| Uuid::from_slice(id).ok());
        let id = id.ok_or_else(|| {
            TransferError::refused("the file is not one that `fencepost export-tenant` wrote")
        })?;
        Ok(Self::new(file, key, id))
    }

    pub fn read(&mut self) -> Result<Frame, TransferError> {
        let cut_short = || TransferError::refused("the file ends too early; copy it again");
        let length = read_up_to(&mut self.file, 8)?
            .try_into()
            .map_err(|_| cut_short())?;
        let length = u64::from_be_bytes(length);
        let encrypted = read_up_to(&mut self.file, length)?;
        if (encrypted.len() as u64) < length {
            return Err(cut_short());
        }
        let place = self.next_place();
        let compressed = self.cipher.decrypt(&place, &encrypted).ok_or_else(|| {
            TransferError::refused(match self.frames {
                1 => "the key is not the one that the tenant was exported with, or the file is damaged",
                _ => "the file is damaged; copy it again",
            })
        })?;
        let json = read_up_to(&mut DeflateDecoder::new(&compressed[..]), u64::MAX)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

fn read_up_to(file: &mut impl Read, length: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
