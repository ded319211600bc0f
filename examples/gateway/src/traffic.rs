//! What the peer sends. It reads it twice: to send, and to check.

use crate::Arguments;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{BufReader, Read};

/// A prime, so that packets of any size start at many places in the pattern.
const STARTS: usize = 4093;

pub struct Traffic {
    file: Option<BufReader<File>>,
    /// The pattern, or the file's last payload.
    bytes: Vec<u8>,
    size: usize,
    start: usize,
}

impl Traffic {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        let open = |path: &std::path::Path| {
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            Ok(BufReader::with_capacity(256 << 10, File::open(path)?))
        };
        let file = (arguments.file.as_deref())
            .map(|path| open(path).with_context(|| format!("cannot read {}", path.display())));
        let size = usize::from(arguments.size);
        let bytes = (0..STARTS + size)
            .map(|at| (at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 13) as u8)
            .collect();
        Ok(Self {
            file: file.transpose()?,
            bytes,
            size,
            start: 0,
        })
    }

    /// Empty at the end of a file.
    pub fn next_payload(&mut self) -> Result<&[u8]> {
        let Some(file) = &mut self.file else {
            self.start = (self.start + 64) % STARTS;
            return Ok(&self.bytes[self.start..][..self.size]);
        };
        self.bytes.clear();
        file.take(self.size as u64).read_to_end(&mut self.bytes)?;
        Ok(&self.bytes)
    }
}
