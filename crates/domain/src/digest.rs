use aws_lc_rs::digest::{Context, SHA256};

pub type Digest = [u8; 32];

/// SHA-256 over several parts. Each is preceded by its length, so that no two lists collide.
pub fn of_parts(parts: &[&[u8]]) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    let mut digest = Digest::default();
    digest.copy_from_slice(context.finish().as_ref());
    digest
}
