//! The rows for resident memory and direct reads.

#[expect(dead_code, reason = "the example uses the rest")]
#[path = "../../../crates/pageref/examples/block_cache/direct.rs"]
mod direct;

use super::{MIB, PAGE};
use crate::machine::{seconds, status_mib};
use crate::row::{Target, Unit};
use crate::sampling::Contender;
use crate::table::{PAIRS, Table};
use anyhow::{Result, bail, ensure};
use pageref::{Backing, Pool};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

const FILE: usize = 512 * MIB;

fn reading<'a>(name: &str, backing: Backing, path: &'a Path, block: usize) -> Contender<'a> {
    let pool = Pool::builder()
        .backing(backing)
        .build()
        .expect("there is address space");
    Contender::new(name, move || {
        let reader = direct::Reader::open(path).expect("the file system has direct reads");
        let check = |offset: u64, read: pageref::PageBuf| {
            assert_eq!(read[block - 1], (offset as usize / MIB) as u8);
            Ok(())
        };
        seconds(|| {
            reader
                .scan(block, || Ok(pool.try_alloc(block)?), check)
                .expect("it is readable")
        }) / FILE as f64
    })
}

pub(super) fn compare(table: &mut Table<'_>) -> Result<()> {
    // The budget, and the process's own few MiB.
    for (case, task, limit) in [
        ("peak", "peak", 70.0),
        ("trimmed", "trimmed", 16.0),
        ("90 s later", "later", 16.0),
    ] {
        table.in_child(
            &format!("512 survivors, {case}"),
            ["pageref", task],
            Unit::Mebibytes,
            limit,
        )?;
    }
    for (case, block, least) in [
        ("O_DIRECT, 1 MiB", MIB, 1.5),
        ("O_DIRECT, 64 KiB", 16 * PAGE, 1.1),
    ] {
        if case.contains(table.filter) {
            let mut file =
                tempfile::NamedTempFile::new_in(std::env::current_exe()?.with_file_name(""))?;
            (0..FILE / MIB).try_for_each(|n| file.write_all(&vec![n as u8; MIB]))?;
            file.as_file().sync_all()?;
            let ours = reading("pageref", Backing::Transparent, file.path(), block);
            let peer = reading("base pages", Backing::Base, file.path(), block);
            table.versus(
                case,
                Unit::MegabytesPerSecond,
                ours,
                vec![peer],
                PAIRS,
                Target::Ratio(least),
            );
        }
    }
    Ok(())
}

/// Keeps a page of each of 512 buffers of 2 MiB, and prints the process's resident size.
pub fn child(task: &[String]) -> Result<()> {
    let pool = Pool::builder().budget(64 * MIB).build()?;
    let mut kept = Vec::new();
    for n in 0..512 {
        let mut buffer = pool.try_alloc(2 * MIB)?;
        buffer.resize(2 * MIB, n as u8);
        let start = n * 197 % 512 * PAGE;
        kept.push(buffer.freeze().slice(start..start + PAGE));
    }
    pool.trim();
    let field = match &*task[0] {
        "peak" => "VmHWM",
        "trimmed" => "VmRSS",
        "later" => (std::thread::sleep(Duration::from_secs(90)), "VmRSS").1,
        _ => bail!("unknown task {task:?}"),
    };
    ensure!(
        kept.iter()
            .enumerate()
            .all(|(n, row)| *row == [n as u8; PAGE]),
        "a row changed"
    );
    println!("{}", status_mib(field)?);
    Ok(())
}
