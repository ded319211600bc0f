//! Asks for cache lines that another core has, all at once instead of one miss after another.

const LINE: usize = 64;
/// More would push the caller's own data out of the first-level cache.
const MOST_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Intent {
    Read,
    Write,
}

#[inline]
pub(crate) fn prefetch<E>(entries: &[E], intent: Intent) {
    for offset in (0..size_of_val(entries).min(MOST_BYTES)).step_by(LINE) {
        prefetch_line(entries.as_ptr().addr() + offset, intent);
    }
}

/// The intrinsic has no stable form that asks for ownership.
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[expect(unsafe_code)]
#[inline]
fn prefetch_line(address: usize, intent: Intent) {
    use std::arch::asm;
    // SAFETY: these are hints, which cannot fault and change no value.
    unsafe {
        match intent {
            Intent::Read => {
                asm!("prefetcht0 [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
            }
            Intent::Write => {
                asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
            }
        }
    }
}

#[cfg(not(all(target_arch = "x86_64", not(miri))))]
#[inline]
fn prefetch_line(_: usize, _: Intent) {}
