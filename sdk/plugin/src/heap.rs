//! A policy's heap: the system's, behind a cache of small blocks.
//!
//! Each list in each update is a block that the host asks for and the SDK frees a moment later. In small rounds
//! the system's allocator would spend a sixth of a policy's time on those.

#![allow(unsafe_code, reason = "an allocator is unsafe to implement")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

/// Sizes are rounded up to a multiple of this, which is also the alignment of every cached block.
const GRAIN: usize = 8;
const CLASSES: usize = 128;
/// For each size, so that the cache holds at most 2 MiB and a large round's memory can serve other sizes.
const MOST_KEPT: u32 = 32;

#[cfg(target_arch = "wasm32")]
#[global_allocator]
static HEAP: Heap = Heap::new();

// SAFETY: a component has one thread.
#[cfg(target_arch = "wasm32")]
unsafe impl Sync for Heap {}

struct Heap([Shelf; CLASSES]);

/// Free blocks of one size, each of which starts with the address of the next.
struct Shelf {
    first: Cell<*mut u8>,
    kept: Cell<u32>,
}

impl Heap {
    const fn new() -> Self {
        Self([const { Shelf { first: Cell::new(ptr::null_mut()), kept: Cell::new(0) } }; CLASSES])
    }

    /// The shelf for such blocks, if there is one, and the layout that they really have.
    #[inline(always)]
    fn class_of(&self, layout: Layout) -> Option<(&Shelf, Layout)> {
        let class = layout.size().wrapping_sub(1) / GRAIN;
        let shelf = self.0.get(class).filter(|_| layout.align() <= GRAIN)?;
        Some((shelf, Layout::from_size_align((class + 1) * GRAIN, GRAIN).ok()?))
    }
}

// SAFETY: every block comes from `System` and goes back to it with the same layout, which is at least as large and
// as aligned as the caller's and has room for an address. A block is on a shelf only while it is not handed out.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.class_of(layout) {
            Some((shelf, _)) if shelf.kept.get() > 0 => {
                shelf.kept.update(|kept| kept - 1);
                shelf.first.replace(unsafe { shelf.first.get().cast::<*mut u8>().read() })
            }
            class => unsafe { System.alloc(class.map_or(layout, |(_, real)| real)) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.class_of(layout) {
            Some((shelf, _)) if shelf.kept.get() < MOST_KEPT => {
                shelf.kept.update(|kept| kept + 1);
                unsafe { block.cast::<*mut u8>().write(shelf.first.replace(block)) }
            }
            class => unsafe { System.dealloc(block, class.map_or(layout, |(_, real)| real)) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that this is a valid layout.
        let resized = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        if self.class_of(layout).is_none() && self.class_of(resized).is_none() {
            return unsafe { System.realloc(block, layout, size) };
        }
        let moved = unsafe { self.alloc(resized) };
        if !moved.is_null() {
            unsafe { ptr::copy_nonoverlapping(block, moved, size.min(layout.size())) };
            unsafe { self.dealloc(block, layout) };
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_contents_through_any_mix_of_calls() {
        let (heap, mut rng) = (Heap::new(), fastrand::Rng::with_seed(1));
        let mut live: Vec<(*mut u8, Layout, u8)> = Vec::new();
        for step in 0..20_000 {
            let (size, mark) = (rng.usize(1..=[40, 2 * GRAIN * CLASSES][step / 1000 % 2]), rng.u8(..));
            let (block, layout) = if live.is_empty() || rng.usize(..1000) >= step % 1000 {
                let layout = Layout::from_size_align(size, 1 << rng.u32(..6)).unwrap();
                (unsafe { heap.alloc(layout) }, layout)
            } else {
                let (block, layout, mark) = live.swap_remove(rng.usize(..live.len()));
                let holds = |block, size| unsafe { std::slice::from_raw_parts(block, size) } == vec![mark; size];
                assert!(holds(block, layout.size()));
                if rng.u8(..4) > 0 {
                    unsafe { heap.dealloc(block, layout) };
                    continue;
                }
                let moved = unsafe { heap.realloc(block, layout, size) };
                assert!(holds(moved, size.min(layout.size())));
                (moved, Layout::from_size_align(size, layout.align()).unwrap())
            };
            assert_eq!(block.addr() % layout.align(), 0);
            unsafe { block.write_bytes(mark, size) };
            live.push((block, layout, mark));
        }
        assert!(heap.0.iter().all(|shelf| shelf.kept.get() <= MOST_KEPT));
    }

    #[test]
    fn a_freed_block_serves_the_next_of_about_its_size() {
        let (heap, [small, larger]) = (Heap::new(), [17, 24].map(|size| Layout::from_size_align(size, 4).unwrap()));
        let block = unsafe { heap.alloc(small) };
        unsafe { heap.dealloc(block, small) };
        assert_eq!(heap.class_of(larger).unwrap().0.first.get(), block);
        assert_eq!(unsafe { heap.alloc(larger) }, block);
    }
}
