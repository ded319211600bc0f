//! Seeded faults in the logic, which show that the models can fail.

use super::models::{Models, Verdict};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

/// Kept between runs, so that only the mutated crate is rebuilt.
const SCRATCH: &str = "target/mutants";

#[derive(Deserialize)]
struct File {
    mutant: Vec<Mutant>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mutant {
    fault: String,
    /// Under the crate's `src`.
    file: PathBuf,
    /// Text that occurs once in the file. The first `from` after its start is replaced.
    after: String,
    from: String,
    to: String,
    caught_by: String,
}

impl Mutant {
    fn path(&self, name: &str) -> PathBuf {
        Path::new("crates").join(name).join("src").join(&self.file)
    }

    fn apply(&self, source: &str) -> Result<String> {
        let anchors: Vec<_> = source.match_indices(&self.after).collect();
        ensure!(
            anchors.len() == 1,
            "`{}` occurs {} times, not once",
            self.after,
            anchors.len()
        );
        let (before, rest) = source.split_at(anchors[0].0);
        ensure!(
            rest.contains(&self.from),
            "`{}` does not follow `{}`",
            self.from,
            self.after
        );
        Ok(before.to_owned() + &rest.replacen(&self.from, &self.to, 1))
    }
}

/// Fails if a mutant no longer fits the code, or names a model that does not exist.
pub fn read(shell: &Shell, name: &str, models: &[String]) -> Result<Vec<Mutant>> {
    let File { mutant: mutants } =
        toml::from_str(&shell.read_file(format!("crates/{name}/mutants.toml"))?)?;
    for mutant in &mutants {
        let stale = || format!("the mutant \"{}\" is stale", mutant.fault);
        mutant
            .apply(&shell.read_file(mutant.path(name))?)
            .with_context(stale)?;
        ensure!(
            models.contains(&mutant.caught_by),
            "{}: there is no model {}",
            stale(),
            mutant.caught_by
        );
    }
    Ok(mutants)
}

pub fn scratch_copy(shell: &Shell) -> Result<Shell> {
    let scratch = Shell::new()?;
    scratch.change_dir(shell.create_dir(SCRATCH)?);
    scratch.set_var("CARGO_TARGET_DIR", scratch.current_dir().join("target"));
    scratch.remove_path("crates")?;
    let files = cmd!(shell, "git ls-files --cached --others --exclude-standard").read()?;
    for file in files.lines().filter(|file| shell.path_exists(file)) {
        scratch.write_file(file, shell.read_binary_file(file)?)?;
    }
    Ok(scratch)
}

pub fn run(scratch: &Shell, name: &str, mutants: &[Mutant]) -> Result<()> {
    let mut survivors = 0;
    for mutant in mutants {
        let (path, fault) = (mutant.path(name), &mutant.fault);
        let original = scratch.read_file(&path)?;
        scratch.write_file(&path, mutant.apply(&original)?)?;
        let models = Models::build(scratch, name)
            .with_context(|| format!("\"{fault}\" does not compile"))?;
        let caught = matches!(models.run(&mutant.caught_by)?, Verdict::Failed { .. });
        scratch.write_file(&path, original)?;
        survivors += usize::from(!caught);
        println!(
            "{name} {fault:<72} {} {}",
            if caught { "caught by" } else { "SURVIVED" },
            mutant.caught_by
        );
    }
    ensure!(
        survivors == 0,
        "{survivors} of {name}'s {} mutants survived",
        mutants.len()
    );
    println!("{name}: {} mutants caught", mutants.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mutant(after: &str) -> Mutant {
        let text = format!(
            "fault = ''\nfile = ''\nafter = '{after}'\nfrom = 'Acquire'\nto = 'Relaxed'\ncaught_by = ''"
        );
        toml::from_str(&text).unwrap()
    }

    #[test]
    fn a_mutant_changes_one_place_or_is_refused() {
        let source = "fn a() { Acquire } fn b() { Acquire; Acquire } fn c() {}";
        let mutated = mutant("fn b").apply(source).unwrap();
        assert_eq!(
            mutated,
            "fn a() { Acquire } fn b() { Relaxed; Acquire } fn c() {}"
        );
        assert!(
            ["fn", "fn c", "fn d"]
                .iter()
                .all(|after| mutant(after).apply(source).is_err())
        );
    }
}
