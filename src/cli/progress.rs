//! A progress bar on standard error. It stays hidden unless that is a terminal.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::Converter;

/// A conversion that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

pub fn with_bar<T>(converter: Converter, convert: impl FnOnce(Converter) -> T) -> T {
    let target = ProgressDrawTarget::stderr();
    if target.is_hidden() {
        return convert(converter);
    }
    let bar = ProgressBar::hidden().with_style(style("{spinner} converting {elapsed}"));
    let updated = bar.clone();
    let converter = converter.on_progress(move |written, size| {
        if updated.length().is_none() {
            updated.set_length(size);
            updated.set_style(style("writing {wide_bar} {decimal_bytes}/{decimal_total_bytes}"));
        }
        updated.set_position(written);
    });
    let (running, finished) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let outlasts = |time| finished.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if outlasts(DELAY) {
                bar.set_draw_target(target);
                bar.tick();
                while outlasts(TICK) {
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        let _running = running;
        convert(converter)
    })
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
