//! The same cache on each kind of buffer, and its report.

use crate::direct::{DEPTH, Reader, aligned_bytes};
use anyhow::{Context, Result, ensure};
use bytes::BufMut;
use clap::Parser;
use pageref::{PageBuf, Pool};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;
use tempfile::NamedTempFile;
use testkit::linux::resident_bytes;

const MIB: usize = 1 << 20;
const BLOCK: usize = MIB;
const ROW: usize = 200;
const ROWS_A_BLOCK: usize = 3;

/// Prints the throughput and memory of a scan that keeps three rows of each MiB.
#[derive(Parser)]
struct Arguments {
    /// By default, a temporary file of 1 GiB beside this program.
    file: Option<PathBuf>,
}

/// The same for every kind of buffer.
fn rows_of(offset: u64, len: usize) -> [Range<usize>; ROWS_A_BLOCK] {
    std::array::from_fn(|row| {
        let scattered = (offset + row as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let start = scattered as usize % len;
        start..len.min(start + ROW)
    })
}

/// `settle` is called once the scan is over, and timed with it.
fn run<B: BufMut, F: AsRef<[u8]>>(
    path: &Path,
    make: impl FnMut() -> io::Result<B>,
    freeze: impl Fn(B) -> F,
    keep: impl Fn(&F, Range<usize>) -> io::Result<F>,
    settle: impl FnOnce(),
) -> Result<String> {
    let (mut rows, before, began) = (Vec::new(), resident_bytes(), Instant::now());
    Reader::open(path)?.scan(BLOCK, make, |offset, buffer| {
        let block = freeze(buffer);
        for row in rows_of(offset, block.as_ref().len()) {
            rows.push((offset + row.start as u64, keep(&block, row)?));
        }
        Ok(())
    })?;
    settle();
    let (seconds, kept) = (
        began.elapsed().as_secs_f64(),
        resident_bytes().saturating_sub(before),
    );

    let (file, mut expected) = (File::open(path)?, [0; ROW]);
    for (offset, row) in &rows {
        let expected = &mut expected[..row.as_ref().len()];
        file.read_exact_at(expected, *offset)?;
        ensure!(
            row.as_ref() == expected,
            "the row at {offset} differs from the file"
        );
    }
    let rate = file.metadata()?.len() as f64 / seconds / 1e6;
    Ok(format!(
        "{rate:>8.0} {:>12.1} {:>14}",
        kept as f64 / MIB as f64,
        rows.len()
    ))
}

fn report(path: &Path) -> Result<String> {
    let method = Reader::open(path)?.method();
    let blocks = path.metadata()?.len().div_ceil(BLOCK as u64) as usize;
    let builder = Pool::builder().budget(4 * DEPTH * BLOCK + blocks * ROWS_A_BLOCK * (16 << 10));
    let on_pool = |compacts: bool| {
        let pool = builder.clone().build()?;
        let keep = |block: &pageref::PageRef, row| match compacts {
            true => Ok(block.slice(row).compact()?),
            false => Ok(block.slice(row)),
        };
        run(
            path,
            || Ok(pool.try_alloc(BLOCK)?),
            PageBuf::freeze,
            keep,
            || _ = pool.trim(),
        )
    };
    let on_bytes = |copies: bool| {
        let keep = |block: &bytes::Bytes, row| match copies {
            true => Ok(bytes::Bytes::copy_from_slice(&block[row])),
            false => Ok(block.slice(row)),
        };
        run(
            path,
            || Ok(aligned_bytes(BLOCK)),
            bytes::BytesMut::freeze,
            keep,
            || (),
        )
    };
    // So that no contender pays for the disk's own cache being cold.
    on_pool(true)?;
    Ok(format!(
        "{blocks} blocks of 1 MiB through {method}, with O_DIRECT\n\n\
         rows kept as          MB/s MiB resident  rows verified\n\
         pageref slices    {}\n\
         pageref, compact  {}\n\
         Bytes, copied     {}\n\
         Bytes slices      {}",
        on_pool(false)?,
        on_pool(true)?,
        on_bytes(true)?,
        on_bytes(false)?,
    ))
}

/// Not in the temporary directory, which is often in memory and has no direct reads.
fn sample_file(len: usize) -> Result<NamedTempFile> {
    let program = std::env::current_exe()?;
    let mut file =
        NamedTempFile::new_in(program.parent().context("the program has no directory")?)?;
    for start in (0..len).step_by(BLOCK) {
        let words = (start..start + BLOCK)
            .step_by(8)
            .map(|at| (at as u64).to_le_bytes());
        file.write_all(&Vec::from_iter(words).as_flattened()[..BLOCK.min(len - start)])?;
    }
    file.as_file().sync_all()?;
    Ok(file)
}

pub fn main() -> Result<()> {
    let sample;
    let path = match Arguments::parse().file {
        Some(path) => path,
        None => {
            sample = sample_file(1 << 30)?;
            sample.path().into()
        }
    };
    println!(
        "{}",
        report(&path).with_context(|| format!("cannot scan {}", path.display()))?
    );
    Ok(())
}

#[test]
fn files_of_any_length_are_scanned_by_both_methods() {
    let check = |method: &str| {
        for (len, rows) in [(0, 0), (1, 3), (10 * MIB + 77, 33)] {
            let report = report(sample_file(len).unwrap().path()).unwrap();
            assert!(report.contains(method), "{report}");
            assert_eq!(
                report
                    .lines()
                    .filter(|line| line.ends_with(&format!(" {rows}")))
                    .count(),
                4
            );
        }
    };
    check("O_DIRECT");
    testkit::linux::refuse_system_calls(&[libc::SYS_io_uring_setup]);
    check("pread");
}
