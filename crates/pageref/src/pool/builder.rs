//! A pool's settings.

use super::{Pool, Shared};
use crate::BuildError;
use crate::raw::os;
use crate::store::{Class, Pages};

const DEFAULT_BUDGET: usize = 1 << 30;
const MOST_CACHED_BY_DEFAULT: usize = 32 << 20;
/// A window's number must fit in 32 bits, and a length in an `isize`.
const LARGEST_BUFFER: usize = 1 << if usize::BITS > 32 { 40 } else { 30 };

/// The kind of page under a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backing {
    /// Huge pages as the kernel has them. Where they are off, the pool gets [`Base`](Self::Base).
    #[default]
    #[doc(alias = "THP")]
    Transparent,
    /// Reserved huge pages of the system's default size, for the whole budget. Such a pool
    /// [never trims](Builder::never_trim), and by default does not [split](Builder::splittable).
    Hugetlb,
    /// Ordinary pages.
    Base,
}

/// What a pool really got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) backing: Backing,
    pub(crate) budget: usize,
    pub(crate) page_size: usize,
    /// Of a huge page, or of a page if there are none.
    pub(crate) frame_size: usize,
    pub(crate) thread_cache: usize,
    pub(crate) splittable: bool,
    pub(crate) trims: bool,
}

impl Settings {
    /// The capacity that a request gets, up to [`largest_buffer`](Self::largest_buffer).
    pub(crate) fn rounded(&self, size: usize) -> usize {
        let class = Class::holding(size.max(1), self.page_size);
        class.map_or_else(|| size.next_multiple_of(self.page_size), |class| class.size)
    }

    pub(super) fn largest_buffer(&self) -> usize {
        self.budget.min(LARGEST_BUFFER)
    }
}

/// Makes a [`Pool`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    budget: Option<usize>,
    backing: Backing,
    prefault: bool,
    splittable: Option<bool>,
    never_trim: bool,
    thread_cache: Option<usize>,
}

impl Builder {
    /// The most that may be pinned, cached or resident: 1 GiB by default. It is rounded down to whole pages.
    pub fn budget(mut self, bytes: usize) -> Self {
        self.budget = Some(bytes);
        self
    }

    /// Transparent huge pages by default.
    pub fn backing(mut self, backing: Backing) -> Self {
        self.backing = backing;
        self
    }

    /// Makes the whole budget resident now, so that first writes do not fault.
    pub fn prefault(mut self, prefault: bool) -> Self {
        self.prefault = prefault;
        self
    }

    /// Whether a slice pins only its own pages. If not, it pins its whole buffer, and shares its count.
    pub fn splittable(mut self, splittable: bool) -> Self {
        self.splittable = Some(splittable);
        self
    }

    /// Makes the pool one mapping of the budget's size, which keeps its pages until it is dropped.
    ///
    /// Use this if you register buffers with io_uring or a device, which would go on using pages that
    /// had been trimmed. With no spare address space, scattered survivors can
    /// [block](crate::AllocError::Fragmented) a large allocation.
    pub fn never_trim(mut self, never_trim: bool) -> Self {
        self.never_trim = never_trim;
        self
    }

    /// How much each thread may keep for reuse: by default a sixteenth of the budget, up to 32 MiB.
    ///
    /// With zero, every allocation takes the pool's lock, and the pool makes no use of `membarrier`.
    pub fn thread_cache(mut self, bytes: usize) -> Self {
        self.thread_cache = Some(bytes);
        self
    }

    /// Maps address space, but uses no memory yet unless asked to prefault.
    pub fn build(self) -> Result<Pool, BuildError> {
        let settings = self.settings()?;
        let pages =
            Pages::new(settings, self.prefault).map_err(|cause| match os::hugetlb_pages() {
                Some((page_size, available)) if settings.backing == Backing::Hugetlb => {
                    BuildError::HugetlbUnavailable {
                        needed: settings.budget / page_size,
                        page_size,
                        available,
                        cause,
                    }
                }
                _ => BuildError::Map {
                    requested: settings.budget,
                    cause,
                },
            })?;
        if settings.thread_cache > 0 {
            cpukit::barrier::accelerate();
        }
        Ok(Pool::of(Shared::new(settings, pages)))
    }

    fn settings(&self) -> Result<Settings, BuildError> {
        let page_size = os::page_size();
        let (backing, frame_size) = match self.backing {
            Backing::Hugetlb => (
                Backing::Hugetlb,
                os::hugetlb_pages().ok_or(BuildError::HugetlbUnsupported)?.0,
            ),
            Backing::Transparent => (os::transparent_huge_page_size())
                .map_or((Backing::Base, page_size), |size| {
                    (Backing::Transparent, size)
                }),
            Backing::Base => (Backing::Base, page_size),
        };
        let is_hugetlb = backing == Backing::Hugetlb;
        let (asked, unit) = (
            self.budget.unwrap_or(DEFAULT_BUDGET),
            if is_hugetlb { frame_size } else { page_size },
        );
        let budget = asked - asked % unit;
        if budget == 0 {
            return Err(BuildError::BudgetTooSmall {
                budget: asked,
                page_size: unit,
            });
        }
        Ok(Settings {
            backing,
            budget,
            page_size,
            frame_size,
            thread_cache: self
                .thread_cache
                .unwrap_or(MOST_CACHED_BY_DEFAULT.min(budget / 16)),
            splittable: self.splittable.unwrap_or(!is_hugetlb),
            trims: os::CAN_TRIM && !is_hugetlb && !self.never_trim,
        })
    }
}
