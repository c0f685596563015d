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
    let (writing, calibrating) = (bar.clone(), bar.clone());
    let converter = converter
        .on_sample(move |done, count| {
            show(
                &calibrating,
                "calibrating {wide_bar} {pos}/{len} {elapsed}",
                done,
                count.unwrap_or(done),
            )
        })
        .on_progress(move |written, size| {
            show(
                &writing,
                "writing {wide_bar} {decimal_bytes}/{decimal_total_bytes}",
                written,
                size,
            )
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

fn show(bar: &ProgressBar, template: &'static str, position: u64, length: u64) {
    // No template shows the message, which only tells one stage from the next.
    if bar.message() != template {
        bar.set_message(template);
        bar.set_style(style(template));
    }
    bar.set_length(length);
    bar.set_position(position);
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
