//! Turns contenders into a ratio that can be trusted on a noisy machine.
//!
//! Each peer gets a few samples, and the best two go on to alternate with ours. The cores' distance
//! is probed around every pair of samples, and a pair during which it changed is dropped.

use crate::machine::{self, Regime, seconds};
use crate::work::Work;
use std::collections::BTreeMap;

const SAMPLE_SECONDS: f64 = 0.05;
const HEATS: usize = 3;
const FINALISTS: usize = 2;
/// A regime with fewer pairs than this is not reported, unless it is the commonest.
const FEWEST_PAIRS: usize = 5;

/// One way of doing a job. Each sample is a cost, so lower is better.
pub struct Contender<'a> {
    /// How the table shows it.
    pub name: String,
    sample: Box<dyn FnMut() -> f64 + 'a>,
}

impl std::fmt::Debug for Contender<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl<'a> Contender<'a> {
    /// A contender that measures its own cost.
    pub fn new(name: impl Into<String>, sample: impl FnMut() -> f64 + 'a) -> Self {
        Self {
            name: name.into(),
            sample: Box::new(sample),
        }
    }

    /// Costs seconds an item. `run` is given a multiple of `period` items that fills a sample.
    pub fn per_item(name: impl Into<String>, period: u64, mut run: impl FnMut(u64) + 'a) -> Self {
        let mut count = None;
        Self::new(name, move || {
            let mut cost = |count: u64| seconds(|| run(count)) / count as f64;
            let fitting = |cost: f64| {
                ((SAMPLE_SECONDS / cost) as u64)
                    .max(1)
                    .next_multiple_of(period)
            };
            let count = *count.get_or_insert_with(|| {
                (0..4).fold(period, |count, _| {
                    fitting(cost(count)).min((count * 300).next_multiple_of(period))
                })
            });
            cost(count)
        })
    }

    /// Costs seconds an item of `work`.
    pub fn on(name: impl Into<String>, work: Work, run: impl Fn(Work, u64) + 'a) -> Self {
        let mut sample = 0;
        Self::per_item(name, work.period(), move |count| {
            sample += 1;
            run(work.for_sample(sample), count);
        })
    }

    /// Takes each sample inside `setting`, whose own time is not counted.
    pub fn within(mut self, setting: impl Fn(&mut dyn FnMut() -> f64) -> f64 + 'a) -> Self {
        Self::new(self.name, move || setting(&mut self.sample))
    }

    /// The median of a few samples.
    pub fn typical(&mut self) -> f64 {
        quantile((0..HEATS).map(|_| (self.sample)()), 0.5)
    }
}

/// The value that this fraction of `values` lies below.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * fraction).round() as usize]
}

/// Ours against the best peer, in one regime.
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Duel {
    /// The regime that every pair was taken in.
    pub regime: Regime,
    /// The best peer's name.
    pub peer: String,
    /// Our cost and the peer's.
    pub pairs: Vec<(f64, f64)>,
}

impl Duel {
    /// A quantile of the peer's cost over ours.
    pub fn ratio(&self, fraction: f64) -> f64 {
        quantile(self.pairs.iter().map(|(ours, peer)| peer / ours), fraction)
    }
}

/// Takes `pairs` pairs against each finalist, and returns the closest duel of each regime.
pub fn duel(ours: &mut Contender<'_>, mut peers: Vec<Contender<'_>>, pairs: usize) -> Vec<Duel> {
    if peers.len() > FINALISTS {
        let mut ranked: Vec<_> = peers
            .into_iter()
            .map(|mut peer| (peer.typical(), peer))
            .collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        peers = ranked
            .into_iter()
            .take(FINALISTS)
            .map(|(_, peer)| peer)
            .collect();
    }
    let mut taken: BTreeMap<(Regime, usize), Vec<(f64, f64)>> = BTreeMap::new();
    let (mut kept, mut before) = (0, machine::regime());
    while kept < pairs * peers.len() {
        let index = kept % peers.len();
        // Going first and going second take turns.
        let pair = if (kept / peers.len()).is_multiple_of(2) {
            ((ours.sample)(), (peers[index].sample)())
        } else {
            let peer = (peers[index].sample)();
            ((ours.sample)(), peer)
        };
        let after = machine::regime();
        if std::mem::replace(&mut before, after) == after {
            taken.entry((after, index)).or_default().push(pair);
            kept += 1;
        }
    }
    let enough = taken
        .values()
        .map(Vec::len)
        .max()
        .unwrap_or(0)
        .min(FEWEST_PAIRS);
    let mut closest: BTreeMap<Regime, Duel> = BTreeMap::new();
    for ((regime, index), pairs) in taken.into_iter().filter(|(_, pairs)| pairs.len() >= enough) {
        let duel = Duel {
            regime,
            peer: peers[index].name.clone(),
            pairs,
        };
        if closest
            .get(&regime)
            .is_none_or(|other| duel.ratio(0.5) < other.ratio(0.5))
        {
            closest.insert(regime, duel);
        }
    }
    closest.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_against_the_best_peer() {
        let costing = |cost: f64| Contender::new(format!("costs {cost}"), move || cost);
        let duels = duel(
            &mut costing(2.0),
            vec![costing(9.0), costing(3.0), costing(5.0)],
            1,
        );
        let best = duels
            .iter()
            .map(|duel| (duel.ratio(0.5), &*duel.peer))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        assert_eq!(best, Some((1.5, "costs 3")));
    }
}
