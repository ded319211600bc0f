//! Weakens every ordering and leaves out every fence, one at a time, and finds a model that notices.

use super::models::{Models, Verdict};
use super::{Sample, on_every_cpu};
use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex};
use std::sync::LazyLock;
use std::time::Duration;
use xshell::{Shell, cmd};

/// Begins a comment that says why loom cannot see the next line's orderings, and which test does.
const EXCUSE: &str = "// Beyond loom:";
/// A model that catches a fault mostly does so at once, so each is tried briefly before any in full.
const GLANCE: Duration = Duration::from_millis(250);
const SLOW: Duration = Duration::from_secs(2);

static SITE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        \b(?<ordering>Acquire|Release|AcqRel|SeqCst)\b
        | \b(?<fence>(store_load|acquire)_fence | (cpukit::)?barrier::(light|free|heavy) | membarrier::barrier
            | (\w+\.)*light\.(barrier|heavy))\b(?<call>\(\))?";
    Regex::new(pattern).expect("it is valid")
});

/// The faults are numbered by their place here.
#[derive(Default)]
struct Faults {
    descriptions: Vec<String>,
    /// The tests that excuses name.
    witnesses: Vec<String>,
}

impl Faults {
    fn wrap(&mut self, place: &str, site: &Captures<'_>) -> String {
        let (number, text) = (self.descriptions.len(), &site[0]);
        let halves = match text {
            "AcqRel" => vec!["AcqRel's acquire", "AcqRel's release"],
            whole => vec![whole],
        };
        let describe = |half| format!("{place} without {half}");
        self.descriptions.extend(halves.into_iter().map(describe));
        match (site.name("ordering"), site.name("call")) {
            (Some(_), _) => format!("::cpukit::seeded::ordering({number}, {text})"),
            (None, Some(_)) => format!("::cpukit::seeded::fence({number}, || {text})"),
            (None, None) => format!("|| ::cpukit::seeded::fence({number}, {text})"),
        }
    }

    fn instrument(&mut self, file: &str, source: &str) -> Result<String> {
        let (mut instrumented, mut in_import, mut excuse) = (String::new(), false, None::<String>);
        for (line, number) in source.lines().zip(1..) {
            let (code, place) = (line.trim_start(), format!("{file}:{number}"));
            in_import |= code.starts_with("use ");
            if code.starts_with(EXCUSE) || (code.starts_with("//") && excuse.is_some()) {
                excuse.get_or_insert_default().push_str(code);
            }
            if in_import || code.starts_with("//") || !SITE.is_match(code) {
                instrumented += line;
            } else if let Some(excuse) = excuse.take() {
                let test = excuse.rsplit('`').nth(1);
                let test = test.with_context(|| format!("{place}: the comment names no test"))?;
                self.witnesses.push(test.into());
                instrumented += line;
            } else {
                instrumented +=
                    &SITE.replace_all(line, |site: &Captures<'_>| self.wrap(&place, site));
            }
            instrumented.push('\n');
            in_import &= !code.ends_with(';');
        }
        Ok(instrumented)
    }
}

/// Changes the crate's sources in `scratch`.
pub fn run(scratch: &Shell, name: &str, sample: Sample) -> Result<()> {
    let (mut faults, sources) = (Faults::default(), format!("crates/{name}/src/"));
    let files = cmd!(scratch, "find {sources} -name *.rs -not -path */models*").read()?;
    for path in std::collections::BTreeSet::from_iter(files.lines()) {
        let source = scratch.read_file(path)?;
        scratch.write_file(path, faults.instrument(&path[sources.len()..], &source)?)?;
    }
    for test in &faults.witnesses {
        let definition = format!("fn {test}(");
        (cmd!(scratch, "grep -rqF {definition} crates torture")
            .quiet()
            .run())
        .with_context(|| format!("a comment in {name} names `{test}`, which is no test"))?;
    }

    let models = Models::build(scratch, name)?;
    // A slow model has just passed in full. It is not run again, and is taken to reach every fault.
    let mut unseeded = on_every_cpu(&models.names, |model| {
        match models.run_seeded(model, None, SLOW)? {
            Verdict::Passed { time, output, .. } => Ok((time, model, Some(output))),
            Verdict::TimedOut => Ok((SLOW, model, None)),
            Verdict::Failed { .. } => anyhow::bail!("{model} fails with no fault seeded"),
        }
    })?;
    unseeded.sort();

    let numbered = sample.of(faults.descriptions.iter().enumerate());
    let caught = on_every_cpu(&numbered, |&(number, description)| {
        let mark = format!("reached fault {number}\n");
        let reaching = unseeded
            .iter()
            .filter(|(.., output)| output.as_ref().is_none_or(|output| output.contains(&mark)));
        let slow = reaching.clone().filter(|(time, ..)| *time > GLANCE / 4);
        let glances = reaching.map(|(_, model, _)| (model, GLANCE));
        for (model, limit) in glances.chain(slow.map(|(_, model, _)| (model, Models::TIME_LIMIT))) {
            if let Verdict::Failed { .. } = models.run_seeded(model, Some(number), limit)? {
                println!("{name} {description:<72} caught by {model}");
                return Ok(true);
            }
        }
        println!("{name} {description:<72} SURVIVED");
        Ok(false)
    })?;
    let (total, survivors) = (
        caught.len(),
        caught.iter().filter(|caught| !**caught).count(),
    );
    ensure!(
        survivors == 0,
        "{survivors} of {name}'s {total} weakenings survived: add a model, or a comment that begins `{EXCUSE}`"
    );
    let excused = faults.witnesses.len();
    println!("{name}: {total} weakenings caught, and {excused} lines left to other tests");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_site_is_wrapped_unless_it_is_imported_described_or_excused() {
        let source = "use a::{\nAcquire};\n// Release\nx.swap(0, AcqRel); store_load_fence();\n\
            // Beyond loom: why.\n// See `a_test`.\ny.load(Acquire);\nf(barrier::free, y.load(Acquire));";
        let mut faults = Faults::default();
        let instrumented = faults.instrument("f", source).unwrap();
        assert_eq!(instrumented.matches("::cpukit::seeded::").count(), 4);
        assert_eq!(
            faults.descriptions,
            [
                "f:4 without AcqRel's acquire",
                "f:4 without AcqRel's release",
                "f:4 without store_load_fence()",
                "f:8 without barrier::free",
                "f:8 without Acquire"
            ]
        );
        assert_eq!(faults.witnesses, ["a_test"]);
        assert!(
            faults
                .instrument("f", "// Beyond loom: why.\nRelease")
                .is_err()
        );
    }
}
