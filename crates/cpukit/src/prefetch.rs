//! Asks for cache lines that another core has, all at once instead of one miss after another.

const LINE: usize = 64;
/// More would push the caller's own data out of the first-level cache.
const MOST_BYTES: usize = 8 << 10;

/// What will be done with the lines.
#[derive(Clone, Copy, Debug)]
pub enum Intent {
    /// Other cores may keep their copies.
    Read,
    /// Other cores lose their copies.
    Write,
}

/// Covers the start of a large value.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T, intent: Intent) {
    for offset in (0..size_of_val(value).min(MOST_BYTES)).step_by(LINE) {
        prefetch_line(std::ptr::from_ref(value).addr() + offset, intent);
    }
}

/// Any address will do. The intrinsic has no stable form that asks for ownership.
#[cfg(all(target_arch = "x86_64", not(miri), not(portable)))]
#[expect(unsafe_code)]
#[inline]
pub fn prefetch_line(address: usize, intent: Intent) {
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

/// Does nothing here.
#[cfg(not(all(target_arch = "x86_64", not(miri), not(portable))))]
#[inline]
pub fn prefetch_line(_: usize, _: Intent) {}
