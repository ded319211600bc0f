//! Every form of pipeline delivers a prefix of its items, in order, that ends where it should.

use super::{scaled, survive};
use crate::round::{Counted, Round, Scenario};
use futures_util::StreamExt;
use padata::stage::{Fallible, Stage};
use padata::{FinishError, Instance, Pipeline, SubmitError, Token};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub const SCENARIOS: &[Scenario] = &[
    |round| many(round, iterate),
    |round| many(round, submit),
    |round| many(round, borrow),
    |round| many(round, asynchronously),
    |round| many(round, defer),
    |round| many(round, chain),
    share_a_stream,
];

const ITEMS: usize = scaled(60_000, 40);
const A_WHILE: Duration = Duration::from_micros(50);

type Output = Result<Counted, u64>;

/// One pipeline's input, and what goes wrong in it.
#[derive(Clone)]
struct Plan {
    round: Round,
    instance: Instance,
    len: u64,
    panic_at: u64,
    error_at: u64,
}

fn instance(round: &mut Round) -> Instance {
    let builder = Instance::builder()
        .threads(round.size(round.threads).max(1))
        .pinned(round.one_in(8) && !cfg!(portable));
    let own = round.rng.bool().then(|| round.granted(builder.build()));
    own.flatten().unwrap_or_else(Instance::global)
}

/// Runs pipelines on many threads that share an instance, whose CPUs may change meanwhile.
fn many(round: &mut Round, run: fn(Plan)) {
    let (instance, callers) = (instance(round), round.size(round.threads).max(1));
    let may_move =
        !cfg!(portable) && instance.threads() != Instance::global().threads() && round.one_in(4);
    round.together(callers, |round, _| {
        if may_move {
            let cpus = testkit::linux::affinity();
            let some = cpus[round.rng.usize(..cpus.len())..].to_vec();
            let moved = match round.rng.bool() {
                true => instance.set_parallel_cpus(some),
                false => instance.set_serial_cpus(some),
            };
            round.granted(moved);
        }
        let len = round.size(ITEMS / callers) as u64;
        let [panic_at, error_at] = [(); 2].map(|()| round.rng.u64(..=6 * len));
        run(Plan {
            round: round.fork(),
            instance: instance.clone(),
            len,
            panic_at,
            error_at,
        });
    });
}

impl Plan {
    fn source(&self) -> impl Iterator<Item = Counted> + use<> {
        let round = self.round.clone();
        (0..self.len).map(move |n| (round.pace.dawdle(!n), round.count(n)).1)
    }

    fn stage(&self) -> impl Fn(Counted) -> Output + use<> {
        let Self {
            panic_at, error_at, ..
        } = *self;
        let pace = self.round.pace;
        move |mut item| {
            let number = item.get();
            pace.dawdle(number);
            match number {
                _ if number == panic_at => testkit::raise("planted"),
                _ if number == error_at => return Err(number),
                _ => *item.get_mut() = !number,
            }
            Ok(item)
        }
    }

    fn settings<U, P, M>(
        &mut self,
        pipeline: Pipeline<'static, Counted, U, P, M>,
    ) -> Pipeline<'static, Counted, U, P, M> {
        let (round, mut pipeline) = (&mut self.round, pipeline.on(&self.instance));
        if round.one_in(3) {
            pipeline = pipeline.window(8 + round.size(2000)).unwrap();
        }
        if round.one_in(6) {
            pipeline = (pipeline
                .input_weight(50 + round.size(9999), |item| item.get() as usize % 20))
            .unwrap();
        }
        if round.one_in(6) {
            pipeline = pipeline.output_weight(8 + round.size(999), |_| 1).unwrap();
        }
        if round.one_in(4) {
            pipeline.workers_only()
        } else {
            pipeline
        }
    }

    fn pipeline(
        &mut self,
    ) -> Pipeline<'static, Counted, Output, impl Stage<Counted, Output> + use<>, Fallible> {
        self.settings(Pipeline::new(self.stage()).fallible())
    }

    /// `run` gives each result to the checker, and returns its error. It returns `None` if it gave up.
    fn check(&self, run: impl FnOnce(&(dyn Fn(Counted) + Sync)) -> Option<Result<(), u64>>) {
        let delivered = AtomicU64::new(0);
        let ending = survive(|| {
            run(&|result| {
                self.round.pace.dawdle(result.get() / 2);
                assert_eq!(
                    !result.get(),
                    delivered.fetch_add(1, Relaxed),
                    "out of order"
                );
            })
        });
        let (delivered, end) = (
            delivered.into_inner(),
            self.len.min(self.panic_at).min(self.error_at),
        );
        let expected = match end {
            _ if end == self.len => Some(Some(Ok(()))),
            _ if end == self.panic_at => None,
            _ => Some(Some(Err(end))),
        };
        match ending {
            Some(None) => assert!(delivered <= end),
            _ => assert_eq!((delivered, ending), (end, expected)),
        }
    }
}

fn iterate(mut plan: Plan) {
    let (mut results, mut round) = (
        plan.pipeline().ordered_map(plan.source()),
        plan.round.fork(),
    );
    let (give_up_at, polls_one_in) = (
        round.rng.u64(..=4 * plan.len),
        1 + round.size(1 << 20) as u32,
    );
    plan.check(|deliver| {
        for _ in 0..give_up_at {
            let next = match round.one_in(polls_one_in) {
                true => std::iter::repeat_with(|| results.next_timeout(A_WHILE))
                    .flatten()
                    .next()?,
                false => results.next(),
            };
            match next {
                Some(Ok(result)) => deliver(result),
                ending => return Some(ending.transpose().map(drop)),
            }
        }
        None
    });
}

fn submit(mut plan: Plan) {
    let (pipeline, mut round) = (plan.pipeline(), plan.round.fork());
    let (cancel_at, odd_one_in) = (
        round.rng.u64(..=4 * plan.len),
        1 + round.size(1 << 20) as u32,
    );
    plan.check(|deliver| {
        padata::scope(|scope| {
            let mut stream = pipeline.in_scope(scope).stream(deliver);
            for mut item in plan.source() {
                if item.get() == cancel_at {
                    stream.control().cancel();
                }
                if round.one_in(odd_one_in) {
                    let _ = round.one_in(8).then(|| stream.flush());
                    item = match stream.submit_timeout(item, A_WHILE * round.rng.u32(..2)) {
                        Ok(()) => continue,
                        Err(refused) => refused.into_inner(),
                    };
                }
                if let Err(refused) = stream.submit(item) {
                    assert!(matches!(refused, SubmitError::Stopped(_)));
                    break;
                }
            }
            unless_cancelled(stream.finish())
        })
    });
}

fn unless_cancelled(finished: Result<(), FinishError<u64>>) -> Option<Result<(), u64>> {
    finished.map_or_else(|error| error.into_failure().map(Err), |()| Some(Ok(())))
}

fn borrow(mut plan: Plan) {
    let (pipeline, is_local) = (plan.pipeline(), plan.round.rng.bool());
    plan.check(|deliver| {
        let sink = |result| (deliver(result), Ok(())).1;
        Some(match is_local {
            true => pipeline.try_for_each_local(plan.source(), sink),
            false => pipeline.try_for_each(plan.source(), sink),
        })
    });
}

fn asynchronously(mut plan: Plan) {
    let (pipeline, maps) = (plan.pipeline(), plan.round.rng.bool());
    plan.check(|deliver| {
        if maps {
            let mut results = pipeline.ordered_map_async(futures_util::stream::iter(plan.source()));
            let mut results = std::iter::from_fn(|| pollster::block_on(results.next()));
            return Some(results.try_for_each(|result| result.map(deliver)));
        }
        padata::scope(|scope| {
            let mut stream = pipeline.in_scope(scope).stream(deliver);
            let _ =
                (plan.source()).try_for_each(|item| pollster::block_on(stream.submit_async(item)));
            unless_cancelled(pollster::block_on(stream.finish_async()))
        })
    });
}

/// Each item's call completes some of the tokens that earlier ones put aside, in any order.
fn defer(mut plan: Plan) {
    (plan.panic_at, plan.error_at) = (u64::MAX, u64::MAX);
    let (stage, last) = (plan.stage(), plan.len.saturating_sub(1));
    let pairs = Mutex::new(std::collections::BTreeMap::<u64, (Counted, Token<Output>)>::new());
    let start = move |item: Counted, token: Token<Output>| {
        let number = item.get();
        let mut waiting = pairs.lock().unwrap();
        let other = waiting.remove(&(number / 2));
        if other.is_none() && number | 1 <= last {
            return drop(waiting.insert(number / 2, (item, token)));
        }
        drop(waiting);
        for (item, token) in [(item, token)].into_iter().chain(other) {
            token.complete(stage(item));
        }
    };
    // A weight limit could keep the second of a pair from starting.
    let pipeline = Pipeline::deferred(start)
        .on(&plan.instance)
        .window(2 + plan.round.size(2000))
        .unwrap();
    plan.check(|deliver| {
        Some(pipeline.try_for_each_local(plan.source(), |output| output.unwrap().map(deliver)))
    });
}

fn chain(mut plan: Plan) {
    let instance = plan.instance.clone();
    let nest = move |item: Counted| {
        if item.get().is_multiple_of(512) {
            assert!(
                Pipeline::new(|n: u32| n)
                    .on(&instance)
                    .ordered_map(0..9)
                    .eq(0..9)
            );
        }
        item
    };
    let first = plan
        .settings(Pipeline::new(nest))
        .ordered_map(plan.source());
    let mut second = plan.pipeline().ordered_map(first);
    plan.check(|deliver| Some(second.try_for_each(|result| result.map(deliver))));
}

fn share_a_stream(round: &mut Round) {
    let (threads, pace) = (round.threads, round.pace);
    let stage = move |(thread, item): (usize, Counted)| (pace.dawdle(item.get()), (thread, item)).1;
    let in_order = |next: &mut Vec<u64>, (thread, item): (usize, Counted)| {
        assert_eq!(
            std::mem::replace(&mut next[thread], item.get() + 1),
            item.get()
        );
    };
    let mut stream = Pipeline::new(stage)
        .on(&instance(round))
        .fold(vec![0; threads], in_order);
    let (submitter, each) = (stream.submitter(), round.size(ITEMS / threads) as u64);
    round.together(threads, |round, thread| {
        (0..each).for_each(|n| submitter.submit((thread, round.count(n))).unwrap());
    });
    assert_eq!(stream.finish().unwrap(), vec![each; threads]);
}
