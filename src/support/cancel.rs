//! Stops a conversion from another thread.
//!
//! A cancelled conversion unwinds from its next [`checkpoint`]. An `Err` would not do: many stages
//! take an error for a refused node or a failed trial, and go on. Unwinding also drops the temporary
//! files, and needs no `Result` in the signatures on its way. It runs no panic hook.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::diagnostic::{Diagnostic, Result, error};
use crate::support::limits::STACK_BYTES;

/// Stops the conversions that were given it or a clone of it.
///
/// ```
/// use tflite_fuse::{CancelToken, Code, Converter};
///
/// let token = CancelToken::new();
/// let converter = Converter::new("fixtures/keras_lstm").cancel_token(token.clone());
/// token.cancel(); // From any thread, at any time.
/// assert_eq!(converter.convert_to_bytes().unwrap_err().diagnostics()[0].code(), Code::Cancelled);
/// ```
///
/// In a program that is built with `panic = "abort"`, the conversion runs to its end before it fails.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

/// What a cancelled conversion unwinds with.
struct Cancelled;

thread_local! {
    /// That of the conversion which runs on this thread.
    static CURRENT: RefCell<Option<CancelToken>> = const { RefCell::new(None) };
    /// Whether this thread is of a pool that serves only that conversion.
    static IS_DEDICATED: Cell<bool> = const { Cell::new(false) };
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes running and later conversions fail with [`Code::Cancelled`](crate::Code::Cancelled).
    /// It does not wait for them.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Runs `work` until it returns, or comes to a checkpoint after this token was cancelled.
    pub(crate) fn guard<T, E: From<Diagnostic>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.check()?;
        let outer = CURRENT.replace(Some(self.clone()));
        // Nothing that `work` leaves half done is used again.
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        CURRENT.set(outer);
        match outcome {
            Ok(result) => result,
            Err(payload) if payload.is::<Cancelled>() => Err(cancelled().into()),
            Err(payload) => panic::resume_unwind(payload),
        }
    }

    /// For the last moment at which a conversion can stop. It needs no unwinding.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }

    /// A [`checkpoint`] for any thread that the guarded work waits for.
    pub(crate) fn checkpoint(&self) {
        if cfg!(panic = "unwind") && self.is_cancelled() {
            panic::resume_unwind(Box::new(Cancelled));
        }
    }
}

/// Unwinds if the conversion on this thread is cancelled. It is cheap enough for every node.
///
/// A job of `rayon` must not call it, since the thread that takes it may be in another conversion.
pub fn checkpoint() {
    CURRENT.with_borrow(|current| current.iter().for_each(CancelToken::checkpoint));
}

/// A [`checkpoint`] for code that may run in a job of `rayon`.
pub fn checkpoint_anywhere() {
    if rayon::current_thread_index().is_none() || IS_DEDICATED.get() {
        checkpoint();
    }
}

/// Runs `work` inside a pool of its own. From outside a pool, each of the hundreds of parallel steps of one
/// sample would put this thread to sleep and wake it again.
pub fn in_own_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let token = CURRENT.with_borrow(Clone::clone);
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(rayon::current_num_threads())
        .stack_size(STACK_BYTES);
    let pool = pool.start_handler(move |_| {
        CURRENT.set(token.clone());
        IS_DEDICATED.set(true);
    });
    match pool.build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

fn cancelled() -> Diagnostic {
    error!(Cancelled, "the conversion was cancelled")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::diagnostic::Code;

    #[test]
    fn a_checkpoint_stops_only_the_work_of_its_own_token() {
        let (outer, mut reached) = (CancelToken::new(), Vec::new());
        let outcome: Result<()> = outer.guard(|| {
            outer.cancel();
            reached.push(CancelToken::new().guard(|| -> Result<_> {
                checkpoint();
                Ok("inner")
            })?);
            checkpoint();
            reached.push("outer");
            Ok(())
        });
        assert_eq!((outcome.unwrap_err().code(), reached), (Code::Cancelled, vec!["inner"]));
        checkpoint();
    }

    #[test]
    #[should_panic = "a bug"]
    fn a_panic_is_not_taken_for_a_cancellation() {
        let token = CancelToken::new();
        let _: Result<()> = token.guard(|| {
            token.cancel();
            panic!("a bug")
        });
    }
}
