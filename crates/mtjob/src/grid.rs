//! The places where a range may be cut. A *cell* lies between two of them, and a chunk is a run of
//! cells.

use std::ops::Range;

/// Settings and thread counts are mostly powers of two, and a division shows in a small job's time.
#[inline]
pub(crate) fn quotient(dividend: usize, divisor: usize) -> usize {
    match divisor & divisor.wrapping_sub(1) {
        0 => dividend >> divisor.trailing_zeros(),
        _ => dividend / divisor,
    }
}

#[inline]
pub(crate) fn quotient_rounded_up(dividend: usize, divisor: usize) -> usize {
    (dividend.checked_sub(1)).map_or(0, |less| quotient(less, divisor) + 1)
}

/// Cuts fall on indices that leave `phase` when divided by `period`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alignment {
    period: usize,
    phase: usize,
}

impl Alignment {
    pub(crate) fn multiples_of(period: usize) -> Self {
        let period = period.max(1);
        Self { period, phase: 0 }
    }

    /// The elements, `stride` bytes apart from `address`, that start on a multiple of `bytes`.
    /// If none does, those that start soonest after one.
    pub(crate) fn by_address(address: usize, stride: usize, bytes: usize) -> Self {
        if stride == 0 || bytes == 0 {
            return Self::multiples_of(1);
        }
        // Euclid's algorithm, keeping `factor * stride ≡ divisor (mod bytes)`.
        let (mut divisor, mut factor) = (bytes as i128, 0);
        let (mut rest, mut next_factor) = ((stride % bytes) as i128, 1);
        while rest != 0 {
            let quotient = divisor / rest;
            (divisor, rest) = (rest, divisor - quotient * rest);
            (factor, next_factor) = (next_factor, factor - quotient * next_factor);
        }
        let period = bytes / divisor as usize;
        let shortfall = period - address % bytes / divisor as usize;
        let factor = factor.rem_euclid(period as i128) as u128;
        let phase = (shortfall as u128 * factor % period as u128) as usize;
        Self { period, phase }
    }

    pub(crate) fn period(self) -> usize {
        self.period
    }

    /// How far `index` is past the last aligned place.
    #[inline]
    fn overshoot(self, index: usize) -> usize {
        let residue = index - quotient(index, self.period) * self.period;
        (residue.checked_sub(self.phase)).unwrap_or_else(|| residue + (self.period - self.phase))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    start: usize,
    end: usize,
    first_len: usize,
    step: usize,
    cells: usize,
}

impl Grid {
    #[inline]
    pub(crate) fn new(range: Range<usize>, alignment: Alignment, min_chunk: usize) -> Self {
        match quotient_rounded_up(min_chunk.max(1), alignment.period).checked_mul(alignment.period)
        {
            Some(step) => {
                let first_len = step - alignment.overshoot(range.start);
                Self::with_step(range, first_len, step)
            }
            None => Self::with_step(range, usize::MAX, usize::MAX),
        }
    }

    #[inline]
    fn with_step(range: Range<usize>, first_len: usize, step: usize) -> Self {
        let len = range.len();
        Self {
            start: range.start,
            end: range.start + len,
            first_len,
            step,
            cells: usize::from(len > 0) + quotient_rounded_up(len.saturating_sub(first_len), step),
        }
    }

    /// Joins neighbouring cells, so that at most `most` are left. That must be two or more.
    pub(crate) fn coarsened(self, most: usize) -> Self {
        let joined = self.cells.div_ceil(most).max(1);
        let first_len = self.boundary(joined) - self.start;
        Self::with_step(self.range(), first_len, self.step.saturating_mul(joined))
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub(crate) fn cells(&self) -> usize {
        self.cells
    }

    /// The length of every cell but the first and the last.
    #[inline]
    pub(crate) fn step(&self) -> usize {
        self.step
    }

    /// Where `cell` starts, or the end of the range if there is no such cell.
    #[inline]
    pub(crate) fn boundary(&self, cell: usize) -> usize {
        match cell {
            0 => self.start,
            _ if cell >= self.cells => self.end,
            _ => self.start + self.first_len + (cell - 1) * self.step,
        }
    }

    #[inline]
    pub(crate) fn span(&self, cells: Range<usize>) -> Range<usize> {
        self.boundary(cells.start)..self.boundary(cells.end)
    }

    /// The first cell that starts at or after `index`.
    pub(crate) fn cell_from(&self, index: usize) -> usize {
        let end = index.min(self.end);
        Self::with_step(self.start..end, self.first_len, self.step).cells
    }
}
