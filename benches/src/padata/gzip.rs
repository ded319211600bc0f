//! The `pgzip` example beside gzp and pigz, as whole processes that read and write files.

use crate::machine::seconds;
use crate::sampling::Contender;
use anyhow::{Result, ensure};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use flate2::{Compress, Compression, CrcReader};
use gzp::{FormatSpec, GzpError, ZWriter, deflate::Gzip, par::compress::ParCompressBuilder};
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const INPUT_BYTES: u64 = 300_000_000;
const LEVEL: u32 = 6;

/// Real data that every Rust user has: the compiler's own libraries.
pub(super) struct Corpus {
    _directory: tempfile::TempDir,
    input: PathBuf,
    /// Length and checksum.
    contents: (u64, u32),
}

fn files_under(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        files.extend(if path.is_dir() {
            files_under(&path)?
        } else {
            vec![path]
        });
    }
    files.sort();
    Ok(files)
}

fn summarise(data: impl Read) -> io::Result<(u64, u32)> {
    let mut data = CrcReader::new(data);
    Ok((io::copy(&mut data, &mut io::sink())?, data.crc().sum()))
}

impl Corpus {
    pub(super) fn new() -> Result<Self> {
        let sysroot = Command::new("rustc")
            .args(["--print", "sysroot"])
            .output()?
            .stdout;
        let directory = tempfile::tempdir()?;
        let input = directory.path().join("input");
        let (mut output, mut left) = (File::create(&input)?, INPUT_BYTES);
        for file in files_under(&Path::new(String::from_utf8(sysroot)?.trim()).join("lib"))? {
            left -= io::copy(&mut File::open(file)?.take(left), &mut output)?;
        }
        let contents = summarise(File::open(&input)?)?;
        Ok(Self {
            _directory: directory,
            input,
            contents,
        })
    }

    /// `command` is given the input's path, and must write that path with `.gz` added.
    pub(super) fn contender(&self, name: &str, mut command: Command) -> Contender<'_> {
        command.arg(&self.input).stderr(Stdio::null());
        let output = self.input.with_extension("gz");
        let mut sample = move || -> Result<f64> {
            let mut status = None;
            let time = seconds(|| status = command.status().ok());
            ensure!(
                status.is_some_and(|status| status.success()),
                "{command:?} failed"
            );
            let restored = summarise(MultiGzDecoder::new(File::open(&output)?))?;
            ensure!(
                restored == self.contents,
                "{command:?} did not preserve the input"
            );
            fs::remove_file(&output)?;
            Ok(time / self.contents.0 as f64)
        };
        Contender::new(name, move || sample().expect("the compressor works"))
    }
}

/// gzp primes each block with the end of the one before, as pgzip and pigz do, but only on its C
/// codecs. This does the same on zlib-rs.
#[derive(Clone, Copy, Debug)]
pub(super) struct PrimedGzip;

impl FormatSpec for PrimedGzip {
    type C = <Gzip as FormatSpec>::C;
    type Compressor = Compress;

    fn new() -> Self {
        Self
    }

    fn needs_dict(&self) -> bool {
        true
    }

    fn create_compressor(&self, level: Compression) -> Result<Compress, GzpError> {
        Gzip::new().create_compressor(level)
    }

    fn encode(
        &self,
        input: &[u8],
        encoder: &mut Compress,
        level: Compression,
        history: Option<&Bytes>,
        is_last: bool,
    ) -> Result<Vec<u8>, GzpError> {
        history
            .map(|history| encoder.set_dictionary(history))
            .transpose()?;
        Gzip::new().encode(input, encoder, level, None, is_last)
    }

    fn header(&self, level: Compression) -> Vec<u8> {
        Gzip::new().header(level)
    }

    fn footer(&self, check: &Self::C) -> Vec<u8> {
        Gzip::new().footer(check)
    }
}

/// What the gzp process does.
pub(super) fn gzp<F: FormatSpec>(input: &Path) -> Result<()> {
    let output = File::create_new(input.with_extension("gz"))?;
    let mut compressor = ParCompressBuilder::<F>::new()
        .compression_level(Compression::new(LEVEL))
        .from_writer(output);
    io::copy(
        &mut BufReader::with_capacity(gzp::BUFSIZE, File::open(input)?),
        &mut compressor,
    )?;
    compressor.finish()?;
    Ok(())
}
