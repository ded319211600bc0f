//! Random pipelines against a plain loop: the same results in the same order, and each value
//! dropped once, however the pipeline ends.

mod common;

use common::{Counter, Ledger, Tracked, instance, raise, spin};
use padata::{FinishError, Pipeline, SubmitError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    SourcePanics,
    StagePanics,
    StageFails,
    SinkPanics,
    SinkFails,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Iterator,
    PolledIterator,
    TryForEach,
    Local,
    TrySubmit,
    Submitter,
}

#[derive(Clone, Debug)]
struct Case {
    form: Form,
    count: u64,
    threads: usize,
    window: Option<usize>,
    input_weight: Option<usize>,
    output_weight: Option<usize>,
    workers_only: bool,
    /// Every item whose number this divides is slow.
    slow_every: u64,
    faults: Vec<(u64, Fault)>,
}

fn cases() -> impl Strategy<Value = Case> {
    use {Fault::*, Form::*};
    let form = proptest::sample::select(vec![
        Iterator,
        PolledIterator,
        TryForEach,
        Local,
        TrySubmit,
        Submitter,
    ]);
    let fault = proptest::sample::select(vec![
        SourcePanics,
        StagePanics,
        StageFails,
        SinkPanics,
        SinkFails,
    ]);
    let limit = || proptest::option::weighted(0.25, 1..40_usize);
    let settings = (
        1..6_usize,
        limit(),
        limit(),
        limit(),
        proptest::bool::weighted(0.2),
    );
    let faults = proptest::collection::vec((0.0..1.0, fault), 0..4);
    (
        form,
        prop_oneof![0..40_u64, 0..4_000_u64],
        settings,
        7..2_000_u64,
        faults,
    )
        .prop_map(
            |(
                form,
                count,
                (threads, window, input_weight, output_weight, workers_only),
                slow_every,
                faults,
            )| {
                let faults = faults
                    .into_iter()
                    .map(|(at, fault)| ((at * count as f64) as u64, fault))
                    .collect();
                Case {
                    form,
                    count,
                    threads,
                    window,
                    input_weight,
                    output_weight,
                    workers_only,
                    slow_every,
                    faults,
                }
            },
        )
}

/// The results that were delivered, and the panic or error that ended the run.
type Outcome = (Vec<u64>, Result<Result<(), String>, String>);

impl Case {
    fn has(&self, n: u64, fault: Fault) -> Result<(), String> {
        if self.faults.contains(&(n, fault)) {
            Err(format!("{fault:?} at {n}"))
        } else {
            Ok(())
        }
    }

    fn source<'a>(&'a self, ledger: &'a Ledger) -> impl Iterator<Item = Tracked> + Send + 'a {
        (0..self.count).map(|n| {
            self.has(n, Fault::SourcePanics)
                .map_or_else(|text| raise(text), |()| ledger.track(n))
        })
    }

    fn stage(&self, item: Tracked) -> Result<Tracked, String> {
        if item.value % self.slow_every == 3 {
            spin(Duration::from_micros(100));
        }
        self.has(item.value, Fault::StagePanics)
            .unwrap_or_else(|text| raise(text));
        self.has(item.value, Fault::StageFails)
            .map(|()| item.successor())
    }

    fn sink(&self, delivered: &mut Vec<u64>, result: Tracked) -> Result<(), String> {
        delivered.push(result.value);
        self.has(result.value, Fault::SinkPanics)
            .unwrap_or_else(|text| raise(text));
        self.has(result.value, Fault::SinkFails)
    }

    fn observe(run: impl FnOnce(&mut Vec<u64>) -> Result<(), String>) -> Outcome {
        let mut delivered = Vec::new();
        let ended = catch_unwind(AssertUnwindSafe(|| run(&mut delivered)));
        (
            delivered,
            ended.map_err(|payload| *payload.downcast::<String>().expect("a fault's payload")),
        )
    }

    fn in_a_loop(&self) -> Outcome {
        let ledger = Ledger::default();
        Self::observe(|delivered| {
            self.source(&ledger)
                .try_for_each(|item| self.sink(delivered, self.stage(item)?))
        })
    }

    fn in_parallel(&self, ledger: &Ledger, most_at_once: &Counter) -> Outcome {
        let running = Counter::default();
        let stage = |item| {
            most_at_once.raise_to(running.add());
            std::hint::spin_loop();
            running.subtract();
            self.stage(item)
        };
        let mut pipeline = Pipeline::new(stage).fallible().on(&instance(self.threads));
        if let Some(items) = self.window {
            pipeline = pipeline.window(items).unwrap();
        }
        if let Some(limit) = self.input_weight {
            pipeline = pipeline
                .input_weight(limit, |item| item.value as usize % 11)
                .unwrap();
        }
        if let Some(limit) = self.output_weight {
            let weigh = |output: &Result<Tracked, _>| {
                output.as_ref().map_or(0, |item| item.value as usize % 13)
            };
            pipeline = pipeline.output_weight(limit, weigh).unwrap();
        }
        if self.workers_only {
            pipeline = pipeline.workers_only();
        }
        let mut source = self.source(ledger);
        Self::observe(|delivered| {
            let mut sink = |result| self.sink(delivered, result);
            match self.form {
                Form::TryForEach => pipeline.try_for_each(source, sink),
                Form::Local => pipeline.try_for_each_local(source, sink),
                Form::Iterator => padata::scope(|scope| {
                    pipeline
                        .in_scope(scope)
                        .ordered_map(source)
                        .try_for_each(|result| sink(result?))
                }),
                Form::PolledIterator => padata::scope(|scope| {
                    let mut results = pipeline.in_scope(scope).ordered_map(source);
                    let next = || results.try_next().unwrap_or_else(|_| results.next());
                    std::iter::from_fn(next).try_for_each(|result| sink(result?))
                }),
                Form::TrySubmit | Form::Submitter => padata::scope(|scope| {
                    let mut stream = pipeline.in_scope(scope).try_stream(sink);
                    let submitter =
                        matches!(self.form, Form::Submitter).then(|| stream.submitter());
                    let mut submit = |item| match (&submitter, stream.try_submit(item)) {
                        (Some(submitter), Err(SubmitError::Full(item))) => submitter.submit(item),
                        (None, Err(SubmitError::Full(item))) => {
                            stream.submit_timeout(item, common::PATIENCE)
                        }
                        (_, done) => done,
                    };
                    let read = catch_unwind(AssertUnwindSafe(|| source.try_for_each(&mut submit)));
                    match stream.finish() {
                        Err(FinishError::Failed(error)) => Err(error),
                        finished => {
                            assert_eq!(finished, Ok(()));
                            read.map_or_else(|panic| std::panic::resume_unwind(panic), |_| Ok(()))
                        }
                    }
                }),
            }
        })
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0x0070_6164_6174_6131),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_form_behaves_as_a_plain_loop(case in cases()) {
        let (ledger, most_at_once) = (Ledger::default(), Counter::default());
        prop_assert_eq!(case.in_parallel(&ledger, &most_at_once), case.in_a_loop());
        prop_assert!(ledger.each_dropped_once());
        prop_assert!(most_at_once.get() <= case.threads);
    }

    #[test]
    fn cancelling_delivers_a_prefix_and_drops_the_rest(count in 1..3_000_u64, at in 0.0..1.0, threads in 1..5_usize) {
        let ledger = Ledger::default();
        let mut stream = Pipeline::new(Tracked::successor)
            .on(&instance(threads))
            .fold(Vec::new(), |seen, result| seen.push(result.value));
        let accepted = (at * count as f64) as u64;
        for n in 0..count {
            if n == accepted {
                stream.control().cancel();
            }
            prop_assert_eq!(stream.submit(ledger.track(n)).is_ok(), n < accepted);
        }
        let (seen, ended) = stream.finish_with_state();
        prop_assert_eq!(ended, Err(FinishError::Cancelled));
        prop_assert!(seen.len() as u64 <= accepted && seen.iter().copied().eq(0..seen.len() as u64));
        prop_assert!(ledger.each_dropped_once());
    }

    #[test]
    fn tokens_finished_in_any_order_are_delivered_in_order(
        order in Just((0..24).collect::<Vec<usize>>()).prop_shuffle(),
        dropped in proptest::collection::vec(proptest::bool::weighted(0.2), 24),
    ) {
        let (ledger, (sender, tokens)) = (Ledger::default(), std::sync::mpsc::channel());
        let mut stream = Pipeline::deferred(move |item: Tracked, token| sender.send((item, token)).unwrap())
            .fold(Vec::new(), |seen, result: Result<Tracked, _>| seen.push(result.map(|item| item.value)));
        (0..24).for_each(|n| stream.submit(ledger.track(n)).unwrap());
        let mut tokens: Vec<_> = tokens.iter().take(24).collect();
        tokens.sort_by_key(|(item, _)| order[item.value as usize]);
        tokens.into_iter().filter(|(item, _)| !dropped[item.value as usize]).for_each(|(item, token)| token.complete(item));
        let expected = (0..24).map(|n| if dropped[n as usize] { Err(padata::TokenDropped { position: n }) } else { Ok(n) });
        prop_assert_eq!(stream.finish().unwrap(), expected.collect::<Vec<_>>());
        prop_assert!(ledger.each_dropped_once());
    }
}
