//! The allocator that holds the language to its limit on memory.
//!
//! An allocator cannot fail gracefully: a null pointer aborts the process, and unwinding from it is
//! undefined behaviour. So a thread that asks for too much is stopped for good, with all that it holds.

#![allow(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use scoped_tls_hkt::scoped_thread_local;

/// Wraps a global allocator, so that no built-in of the language can exhaust the memory.
///
/// It limits only the evaluation of `.star` files, which then fails with an error.
///
/// ```
/// # use quadrille_algos as quadrille;
/// #[global_allocator]
/// static ALLOCATOR: quadrille::Allocator = quadrille::Allocator(std::alloc::System);
/// ```
pub struct Allocator<A = System>(pub A);

thread_local! {
    /// The bytes that this thread may still take, if it is limited.
    static ROOM: Cell<Option<usize>> = const { Cell::new(None) };
}

scoped_thread_local!(static ON_STOP: for<'a> &'a (dyn Fn() + 'a));

/// Runs `work`. If that would hold more than `bytes_max`, it calls `on_stop` and never returns.
pub(crate) fn limited<T>(bytes_max: usize, on_stop: &dyn Fn(), work: impl FnOnce() -> T) -> T {
    struct Restore(Option<usize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ROOM.set(self.0);
        }
    }
    ON_STOP.set(on_stop, || {
        let _restore = Restore(ROOM.replace(Some(bytes_max)));
        work()
    })
}

#[inline]
fn account(taken: usize, returned: usize) {
    if let Some(room) = ROOM.get() {
        match room.saturating_add(returned).checked_sub(taken) {
            Some(room) => ROOM.set(Some(room)),
            None => stop(),
        }
    }
}

#[cold]
fn stop() -> ! {
    // The wrapped allocator has not been entered, so `on_stop` may allocate.
    ROOM.set(None);
    _ = catch_unwind(AssertUnwindSafe(|| ON_STOP.with(|on_stop| on_stop())));
    loop {
        std::thread::sleep(Duration::from_secs(u32::MAX.into()));
    }
}

// SAFETY: each call is passed on unchanged or never returns, and none unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        account(layout.size(), 0);
        // SAFETY: the caller's promises are those that the wrapped allocator needs.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        account(layout.size(), 0);
        // SAFETY: as in `alloc`.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        account(new_size, layout.size());
        // SAFETY: as in `alloc`, and every block came from the wrapped allocator.
        unsafe { self.0.realloc(block, layout, new_size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        account(0, layout.size());
        // SAFETY: as in `realloc`.
        unsafe { self.0.dealloc(block, layout) }
    }
}
