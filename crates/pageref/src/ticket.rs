//! The weak handle.

use crate::PageRef;
use crate::raw::Weak;

/// A way back to a [`PageRef`]'s bytes that pins none of them, for a cache.
///
/// It keeps the buffer's descriptor: 64 bytes, and its tail counts if it was sliced.
///
/// ```
/// # let pool = pageref::Pool::builder().build()?;
/// let block = pool.try_copy(b"contents")?.freeze();
/// let ticket = block.slice(..3).ticket();
/// assert_eq!(ticket.upgrade().unwrap(), "con");
/// drop(block);
/// assert!(ticket.upgrade().is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[doc(alias = "Weak")]
#[must_use]
pub struct Ticket(pub(crate) Weak);

impl Ticket {
    /// The same bytes, if one handle still pins them all. Never other bytes, and never changed ones.
    ///
    /// It can miss while another thread is trying to make their last handle writable.
    #[inline]
    #[doc(alias = "get_page_unless_zero")]
    pub fn upgrade(&self) -> Option<PageRef> {
        self.0.upgrade().map(PageRef)
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
