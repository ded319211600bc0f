//! Parallel gzip: `pgzip FILE` writes `FILE.gz`, and `pgzip` alone filters standard input.
//!
//! Each block is compressed on its own, primed with the end of the block before, and flushed to a
//! byte boundary. Joined in order, the blocks are one ordinary gzip member.

use anyhow::{Context, Result, ensure};
use clap::Parser;
use flate2::{Compress, Compression, Crc, FlushCompress};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use padata::Pipeline;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

const BLOCK: usize = 512 << 10;
/// How far back deflate can refer.
const HISTORY: usize = 32 << 10;
/// Deflate, with no name, time or operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty block that is marked as the last.
const FINAL_BLOCK: [u8; 2] = [0x03, 0x00];

/// Compresses FILE to FILE.gz on all cores, or standard input to standard output.
#[derive(Parser)]
struct Arguments {
    /// The file to compress. It is kept.
    file: Option<PathBuf>,
    /// From 0 (fastest) to 9 (smallest).
    #[arg(short, long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(0..=9))]
    level: u32,
}

struct Block {
    /// The history, and then the bytes to compress.
    bytes: Vec<u8>,
    history: usize,
}

fn blocks(mut input: impl Read) -> impl Iterator<Item = io::Result<Block>> {
    let mut history = Vec::new();
    std::iter::from_fn(move || {
        let mut bytes = Vec::with_capacity(HISTORY + BLOCK);
        bytes.append(&mut history);
        let kept = bytes.len();
        match input.by_ref().take(BLOCK as u64).read_to_end(&mut bytes) {
            Ok(0) => None,
            Ok(_) => {
                history.extend_from_slice(&bytes[bytes.len().saturating_sub(HISTORY)..]);
                Some(Ok(Block {
                    bytes,
                    history: kept,
                }))
            }
            Err(error) => Some(Err(error)),
        }
    })
}

fn deflate(compressor: &mut Compress, block: io::Result<Block>) -> Result<(Vec<u8>, Crc)> {
    let block = block.context("cannot read the input")?;
    let (history, data) = block.bytes.split_at(block.history);
    compressor.reset();
    compressor.set_dictionary(history)?;
    // Deflate's worst case is nine bits a byte.
    let mut packed = Vec::with_capacity(data.len() + data.len() / 7 + 64);
    compressor.compress_vec(data, &mut packed, FlushCompress::Sync)?;
    ensure!(
        packed.len() < packed.capacity(),
        "a block grew by more than deflate allows"
    );
    let mut crc = Crc::new();
    crc.update(data);
    Ok((packed, crc))
}

/// Returns the number of bytes written.
fn gzip(
    input: impl Read + Send,
    mut output: impl Write,
    level: u32,
    progress: &ProgressBar,
) -> Result<u64> {
    let mut written = 0;
    let mut write = |bytes: &[u8]| {
        written += bytes.len() as u64;
        output.write_all(bytes).context("cannot write the output")
    };
    let mut total = Crc::new();
    write(&HEADER)?;
    Pipeline::with_state(|| Compress::new(Compression::new(level), false), deflate)
        .fallible()
        .try_for_each(blocks(input), |(packed, crc)| {
            total.combine(&crc);
            progress.inc(crc.amount().into());
            write(&packed)
        })?;
    write(
        &[
            &FINAL_BLOCK[..],
            &total.sum().to_le_bytes(),
            &total.amount().to_le_bytes(),
        ]
        .concat(),
    )?;
    output.flush().context("cannot write the output")?;
    Ok(written)
}

/// `FILE.gz` appears only once it is whole, with the permissions of `FILE`.
fn gzip_file(path: &Path, level: u32, progress: &ProgressBar) -> Result<u64> {
    let mut target = path.as_os_str().to_owned();
    target.push(".gz");
    let target = PathBuf::from(target);
    let input = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let metadata = input.metadata()?;
    ensure!(!metadata.is_dir(), "{} is a directory", path.display());
    ensure!(
        target.symlink_metadata().is_err(),
        "{} already exists",
        target.display()
    );
    let cannot_create = || format!("cannot create {}", target.display());

    let directory = target.parent().context("the file has no directory")?;
    let mut partial = tempfile::NamedTempFile::with_prefix_in("pgzip-partial-", directory)
        .with_context(cannot_create)?;
    progress.set_length(metadata.len());
    let written = gzip(input, &mut partial, level, progress)?;
    partial
        .as_file()
        .set_permissions(metadata.permissions())
        .with_context(cannot_create)?;
    partial
        .persist_noclobber(&target)
        .with_context(cannot_create)?;
    Ok(written)
}

fn main() -> Result<()> {
    let Arguments { file, level } = Arguments::parse();
    let template = match file {
        Some(_) => "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
        None => "{spinner} {bytes} {bytes_per_sec}",
    };
    let progress = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    let written = match &file {
        Some(path) => gzip_file(path, level, &progress),
        None => {
            ensure!(
                !io::stdout().is_terminal(),
                "give a FILE, or redirect the output to one"
            );
            gzip(io::stdin(), io::stdout().lock(), level, &progress)
        }
    };
    let (read, seconds) = (progress.position(), progress.elapsed().as_secs_f64());
    progress.finish_and_clear();
    let (written, speed) = (
        HumanBytes(written?),
        HumanBytes((read as f64 / seconds) as u64),
    );
    if file.is_some() {
        eprintln!(
            "{} to {written} in {seconds:.2} s, {speed}/s",
            HumanBytes(read)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::read::GzDecoder;

    fn gunzip(packed: &[u8]) -> Vec<u8> {
        let mut restored = Vec::new();
        GzDecoder::new(packed).read_to_end(&mut restored).unwrap();
        restored
    }

    #[test]
    fn restores_text_and_noise_at_every_block_boundary() {
        let text = include_bytes!("pgzip.rs").repeat(400);
        let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
        let noise: Vec<u8> = std::iter::successors(Some(1), step)
            .map(|state| (state >> 56) as u8)
            .take(text.len())
            .collect();
        for (data, level) in [(&text, 6), (&noise, 1), (&noise, 0)] {
            for length in [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + HISTORY] {
                let mut packed = Vec::new();
                let written =
                    gzip(&data[..length], &mut packed, level, &ProgressBar::hidden()).unwrap();
                assert_eq!(written, packed.len() as u64);
                assert!(
                    gunzip(&packed) == data[..length],
                    "{length} bytes at level {level}"
                );
            }
        }
    }

    #[test]
    fn never_replaces_a_file() {
        let directory = tempfile::tempdir().unwrap();
        let (path, target) = (
            directory.path().join("notes.txt"),
            directory.path().join("notes.txt.gz"),
        );
        std::fs::write(&path, "first").unwrap();
        gzip_file(&path, 6, &ProgressBar::hidden()).unwrap();
        std::fs::write(&path, "second").unwrap();
        let error = gzip_file(&path, 6, &ProgressBar::hidden()).unwrap_err();
        assert!(error.to_string().ends_with("notes.txt.gz already exists"));
        assert_eq!(gunzip(&std::fs::read(target).unwrap()), b"first");
        assert_eq!(directory.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_read_error_is_not_taken_for_the_end() {
        struct Broken;
        impl Read for Broken {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::Error::other("bad sector"))
            }
        }
        let input = io::repeat(7).take(3 * BLOCK as u64).chain(Broken);
        let error = gzip(input, io::sink(), 1, &ProgressBar::hidden()).unwrap_err();
        assert_eq!(format!("{error:#}"), "cannot read the input: bad sector");
    }
}
