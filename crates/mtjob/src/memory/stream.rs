//! Writing past the cache, with non-temporal stores. Each call fences its own.

const LINE: usize = 64;
/// A pattern longer than this would not stay in the first-level cache.
const LONGEST_PATTERN: usize = 16 << 10;
const SUPPORTED: bool = cfg!(all(target_arch = "x86_64", not(miri), not(portable)));

/// # Safety
///
/// The bytes are the caller's to overwrite with zeros.
pub(super) unsafe fn zero(start: *mut u8, len: usize, past_the_cache: bool) {
    // SAFETY: the caller's promise. The old contents are not read.
    let bytes = unsafe { std::slice::from_raw_parts_mut(start.cast(), len) };
    let zero = std::mem::MaybeUninit::new(0_u8);
    match past_the_cache {
        true => fill(bytes, &zero),
        false => bytes.fill(zero),
    }
}

/// A large value is never copied to the stack, since a helper's may be smaller than the caller's.
#[inline]
pub(super) fn fill_in_cache<T: Copy>(slice: &mut [T], value: &T) {
    let by_value = |slice: &mut [T]| slice.fill(*value);
    match size_of::<T>() <= LINE {
        true => by_value(slice),
        false => (slice.as_chunks_mut::<1>().0.iter_mut())
            .for_each(|slot| slot.copy_from_slice(std::slice::from_ref(value))),
    }
}

/// Writes the first few values as usual, and then streams copies of those cache lines.
pub(super) fn fill<T: Copy>(slice: &mut [T], value: &T) {
    let (size, bytes) = (size_of::<T>(), size_of_val(slice));
    // The shortest run of values that is also a run of lines.
    let pattern = (size >> size.trailing_zeros().min(LINE.ilog2())).saturating_mul(LINE);
    let lead = slice.as_ptr().addr().wrapping_neg() % LINE;
    if !SUPPORTED || size == 0 || pattern > LONGEST_PATTERN || bytes < lead + 2 * pattern {
        return fill_in_cache(slice, value);
    }
    let copies = (bytes - lead) / pattern - 1;
    fill_in_cache(&mut slice[..(lead + pattern).div_ceil(size)], value);
    let first = slice.as_mut_ptr().cast::<u8>().wrapping_add(lead);
    // SAFETY: the pattern and its copies are aligned and inside the slice. Each copy is a whole
    // number of values further on, so every byte gets what `value` has there.
    unsafe { repeat(first, pattern, copies) };
    fill_in_cache(&mut slice[(lead + (copies + 1) * pattern) / size..], value);
}

/// Follows the `len` bytes at `pattern` with `copies` of them, which is at least one.
///
/// Assembly, because the bytes may include padding, which Rust may not load into a vector.
///
/// # Safety
///
/// `pattern` and `len` are multiples of a line, and all the bytes are the caller's.
#[cfg(all(target_arch = "x86_64", not(miri), not(portable)))]
unsafe fn repeat(pattern: *mut u8, len: usize, copies: usize) {
    let end = pattern.wrapping_add(len);
    // SAFETY: the caller's promise. The fence orders the stores before anything that follows.
    unsafe {
        std::arch::asm!(
            "2:",
            "mov {from}, {pattern}",
            "3:",
            "movdqa {a}, [{from}]",
            "movdqa {b}, [{from} + 16]",
            "movdqa {c}, [{from} + 32]",
            "movdqa {d}, [{from} + 48]",
            "movntdq [{to}], {a}",
            "movntdq [{to} + 16], {b}",
            "movntdq [{to} + 32], {c}",
            "movntdq [{to} + 48], {d}",
            "add {to}, 64",
            "add {from}, 64",
            "cmp {from}, {end}",
            "jne 3b",
            "dec {copies}",
            "jnz 2b",
            "sfence",
            pattern = in(reg) pattern,
            end = in(reg) end,
            to = inout(reg) end => _,
            copies = inout(reg) copies => _,
            from = out(reg) _,
            a = out(xmm_reg) _,
            b = out(xmm_reg) _,
            c = out(xmm_reg) _,
            d = out(xmm_reg) _,
            options(nostack),
        );
    }
}

#[cfg(not(all(target_arch = "x86_64", not(miri), not(portable))))]
unsafe fn repeat(_: *mut u8, _: usize, _: usize) {
    unreachable!("`fill` does not stream here")
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn check<const SIZE: usize>() {
        let value: [u8; SIZE] = std::array::from_fn(|at| (at % 251) as u8 + 1);
        for (offset, len) in
            (0..=LINE).flat_map(|offset| [0, 1, 127, 128, 129, 200].map(|len| (offset, len)))
        {
            let mut bytes = vec![0; offset + len * SIZE + LINE];
            let mut expected = bytes.clone();
            expected[offset..][..len * SIZE].copy_from_slice(&value.repeat(len));
            fill(
                bytemuck::cast_slice_mut(&mut bytes[offset..][..len * SIZE]),
                &value,
            );
            assert!(
                bytes == expected,
                "{len} values of {SIZE} bytes at {offset}"
            );
        }
    }

    #[test]
    fn a_streamed_fill_writes_exactly_its_slice_at_any_size_and_offset() {
        check::<1>();
        check::<3>();
        check::<24>();
        check::<64>();
        check::<255>();
        check::<257>();
        check::<4096>();
    }
}
