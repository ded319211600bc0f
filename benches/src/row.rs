//! One line of a comparison table.

use crate::machine::Regime;
use crate::sampling::{Duel, quantile};
use serde::Serialize;

/// How costs are shown.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// From seconds an item.
    MillionItemsPerSecond,
    /// From seconds a byte.
    MegabytesPerSecond,
    /// From seconds.
    Nanoseconds,
    /// From seconds.
    Microseconds,
    /// From seconds.
    Milliseconds,
    /// As measured.
    Mebibytes,
    /// As measured.
    PercentOfCore,
    /// As measured.
    Count,
}

impl Unit {
    fn value_of(self, cost: f64) -> f64 {
        match self {
            Self::MillionItemsPerSecond | Self::MegabytesPerSecond => 1e-6 / cost,
            Self::Nanoseconds => cost * 1e9,
            Self::Microseconds => cost * 1e6,
            Self::Milliseconds => cost * 1e3,
            Self::Mebibytes | Self::PercentOfCore | Self::Count => cost,
        }
    }

    fn show(self, value: f64) -> String {
        let symbol = match self {
            Self::MillionItemsPerSecond => " M/s",
            Self::MegabytesPerSecond => " MB/s",
            Self::Count => return value.to_string(),
            Self::Nanoseconds => " ns",
            Self::Microseconds => " µs",
            Self::Milliseconds => " ms",
            Self::Mebibytes => " MiB",
            Self::PercentOfCore => "%",
        };
        let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
        format!("{value:.decimals$}{symbol}")
    }
}

/// What a row must show.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// At least this many times better than the best peer.
    Ratio(f64),
    /// One of two such ratios. A row holds the one for its regime.
    #[expect(missing_docs, reason = "as in `Regime`")]
    RatioByRegime { near: f64, far: f64 },
    /// Under this value, in the row's unit.
    Under(f64),
    /// The row is for information.
    None,
}

/// A measurement beside its target. Values are medians, in `unit`.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "the fields are the table's columns")]
pub struct Row {
    pub case: String,
    pub regime: Option<Regime>,
    pub unit: Unit,
    pub ours: f64,
    pub peer: Option<Peer>,
    /// The plain loop on one thread.
    pub sequential: Option<f64>,
    /// That loop on every core at once, with nothing to put in order.
    pub limit: Option<f64>,
    pub target: Target,
    pub met: Option<bool>,
}

/// The best peer in a row.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "the fields are the table's columns")]
pub struct Peer {
    pub name: String,
    pub value: f64,
    /// How many times better ours is.
    pub ratio: f64,
    /// The ratio's first and third quartiles.
    pub spread: (f64, f64),
    pub pairs: usize,
}

impl Row {
    /// A row with no peer.
    pub fn alone(case: &str, unit: Unit, cost: f64, target: Target) -> Self {
        let ours = unit.value_of(cost);
        let met = if let Target::Under(limit) = target {
            Some(ours < limit)
        } else {
            None
        };
        Self {
            case: case.into(),
            regime: None,
            unit,
            ours,
            peer: None,
            sequential: None,
            limit: None,
            target,
            met,
        }
    }

    /// A row for one regime of a duel.
    pub fn versus(case: &str, unit: Unit, duel: &Duel, target: Target) -> Self {
        let target = match (target, duel.regime) {
            (Target::RatioByRegime { near: least, .. }, Regime::Near)
            | (Target::RatioByRegime { far: least, .. }, Regime::Far) => Target::Ratio(least),
            _ => target,
        };
        let (ours, peers): (Vec<f64>, Vec<f64>) = duel.pairs.iter().copied().unzip();
        let row = Self::alone(case, unit, quantile(ours, 0.5), target);
        let peer = Peer {
            name: duel.peer.clone(),
            value: unit.value_of(quantile(peers, 0.5)),
            ratio: duel.ratio(0.5),
            spread: (duel.ratio(0.25), duel.ratio(0.75)),
            pairs: duel.pairs.len(),
        };
        let met = if let Target::Ratio(least) = target {
            Some(peer.ratio >= least)
        } else {
            row.met
        };
        Self {
            regime: Some(duel.regime),
            peer: Some(peer),
            met,
            ..row
        }
    }

    /// Adds the costs of the plain loop, and of that loop on every core.
    pub fn set_beside(&mut self, sequential: f64, limit: f64) {
        self.sequential = Some(self.unit.value_of(sequential));
        self.limit = Some(self.unit.value_of(limit));
    }

    fn cells(&self) -> [String; 10] {
        let show =
            |value: Option<f64>| value.map(|value| self.unit.show(value)).unwrap_or_default();
        let peer = self.peer.as_ref();
        // Rounded down, so that a miss never reads as its target.
        let times = |ratio: f64| match ratio {
            ..10.0 => format!("{:.3}", (ratio * 1e3).floor() / 1e3),
            _ => format!("{:.1}", (ratio * 10.0).floor() / 10.0),
        };
        [
            self.case.clone(),
            self.regime
                .map(|regime| format!("{regime:?}").to_lowercase())
                .unwrap_or_default(),
            show(Some(self.ours)),
            peer.map(|peer| format!("{}, {}", self.unit.show(peer.value), peer.name))
                .unwrap_or_default(),
            show(self.sequential),
            show(self.limit),
            peer.map(|peer| format!("{}x", times(peer.ratio)))
                .unwrap_or_default(),
            peer.map(|peer| format!("{}–{}", times(peer.spread.0), times(peer.spread.1)))
                .unwrap_or_default(),
            match self.target {
                Target::Ratio(least) => format!("{least}x"),
                Target::Under(limit) => format!("under {}", self.unit.show(limit)),
                Target::RatioByRegime { .. } | Target::None => String::new(),
            },
            self.met
                .map(|met| if met { "met" } else { "**missed**" })
                .unwrap_or_default()
                .into(),
        ]
    }
}

/// The rows as a Markdown table.
pub fn table(rows: &[Row]) -> String {
    let mut table = comfy_table::Table::new();
    let header = [
        "Case",
        "Cores",
        "Ours",
        "Best peer",
        "Loop",
        "Limit",
        "Ratio",
        "Quartiles",
        "Target",
        "Result",
    ];
    table
        .load_style(comfy_table::presets::ASCII_MARKDOWN)
        .set_header(header);
    table.add_rows(rows.iter().map(Row::cells)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_shown_as_a_miss() {
        let duel = Duel {
            regime: Regime::Far,
            peer: "other".into(),
            pairs: vec![(1e-6, 1.9999e-6)],
        };
        let shown = table(&[Row::versus(
            "case",
            Unit::MillionItemsPerSecond,
            &duel,
            Target::Ratio(2.0),
        )]);
        assert!(
            shown.contains("1.999x") && shown.contains("**missed**"),
            "{shown}"
        );
        assert_eq!(
            Row::alone("case", Unit::Mebibytes, 23.9, Target::Under(24.0)).met,
            Some(true)
        );
    }
}
