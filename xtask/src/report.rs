//! `cargo xtask report`: measures, and writes the tables and curves into `docs/performance`.

use crate::{CRATES, compare};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use xshell::{Shell, cmd};

const PAGES: &str = "docs/performance";

#[derive(clap::Args)]
pub struct Arguments {
    /// A crate, or `gateway`. All of them if none is given, which takes about 25 minutes.
    #[arg(value_name = "CRATE")]
    only: Option<String>,
    /// Leave the tables as they are.
    #[arg(long)]
    only_curves: bool,
}

fn hardware(shell: &Shell) -> Result<String> {
    let cpu = cmd!(shell, "lscpu").env("LC_ALL", "C").read()?;
    let field = |name| {
        cpu.lines()
            .find_map(|line| line.strip_prefix(name))
            .map_or("unknown", str::trim)
    };
    let rust = cmd!(shell, "rustc --version").read()?;
    let rust = rust.split(' ').nth(1).context("rustc gave no version")?;
    Ok(format!(
        "{} CPUs ({}, family {}) with Rust {rust}",
        field("CPU(s):"),
        field("Model name:"),
        field("CPU family:")
    ))
}

/// Runs the crate's curves, copies them beside its page, and returns the Markdown that shows them.
fn curves(shell: &Shell, name: &str) -> Result<String> {
    let (bench, home) = (name.replace('-', "_"), tempfile::tempdir()?);
    cmd!(
        shell,
        "cargo bench --quiet --package benches --bench {bench}"
    )
    .env("CRITERION_HOME", home.path())
    .run()?;
    let directory = Path::new(PAGES).join(name);
    shell.remove_path(&directory)?;
    let mut markdown = String::new();
    for group in shell.read_dir(home.path())? {
        let Ok(picture) = shell.read_file(group.join("report/lines.svg")) else {
            continue;
        };
        let title = group.file_name().unwrap_or_default().to_string_lossy();
        let words = title
            .split(|letter: char| !letter.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let file = Vec::from_iter(words).join("-") + ".svg";
        // Criterion's are transparent, and cannot be read on a dark page.
        shell.write_file(
            directory.join(&file),
            picture.replacen("<svg ", "<svg style=\"background: white\" ", 1),
        )?;
        markdown += &format!("\n![{title}]({name}/{file})\n");
    }
    Ok(markdown)
}

pub fn run(shell: &Shell, Arguments { only, only_curves }: &Arguments) -> Result<()> {
    let all = CRATES.into_iter().chain(["gateway"]);
    let names = Vec::from_iter(all.filter(|name| only.as_ref().is_none_or(|only| only == name)));
    ensure!(!names.is_empty(), "there is no such crate");
    let hardware = hardware(shell)?;
    for name in names {
        if !only_curves {
            let table = compare::command(shell, false)?.arg(name).read()?;
            let source = format!(
                "One run of `cargo xtask compare {name}`, by the [common method](../performance.md)"
            );
            rewrite(
                shell,
                name,
                "table",
                &format!("{source}, on {hardware}:\n\n{table}\n"),
            )?;
        }
        if CRATES.contains(&name) {
            let curves = curves(shell, name)?;
            rewrite(
                shell,
                name,
                "curves",
                &format!("From `cargo bench`, on {hardware}:\n{curves}"),
            )?;
        }
    }
    println!("Check that the text in {PAGES} still fits its tables.");
    Ok(())
}

/// Replaces what lies between two marks on a crate's page.
fn rewrite(shell: &Shell, name: &str, part: &str, text: &str) -> Result<()> {
    let (begin, end) = (
        format!("<!-- {part} -->\n"),
        format!("<!-- end of {part} -->"),
    );
    let path = Path::new(PAGES).join(name).with_extension("md");
    let page = shell.read_file(&path)?;
    let around = (page.split_once(&begin))
        .and_then(|(before, rest)| Some((before, rest.split_once(&end)?.1)));
    let (before, after) =
        around.with_context(|| format!("{} has no place for its {part}", path.display()))?;
    Ok(shell.write_file(&path, [before, &begin, text, "\n", &end, after].concat())?)
}
