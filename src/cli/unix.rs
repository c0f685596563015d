//! Signals and file identity.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::support::destination;

/// Makes the signals that end the process remove its temporary files first.
pub fn clean_up_on_signals() -> std::io::Result<()> {
    let fatal =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    // Once SIGXFSZ is caught, a write past `ulimit -f` fails like one to a full disk.
    let mut signals = Signals::new(fatal.chain([SIGXFSZ]))?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            destination::abandon_all(|| drop(emulate_default_handler(signal)));
        }
    })?;
    Ok(())
}

/// What `nohup` or a shell has set to be ignored must stay ignored.
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

pub fn is_stdout(path: &Path) -> bool {
    let stdout = std::io::stdout().as_fd().try_clone_to_owned().map(File::from);
    match (path.metadata(), stdout.and_then(|stdout| stdout.metadata())) {
        (Ok(a), Ok(b)) => (a.dev(), a.ino()) == (b.dev(), b.ino()),
        _ => false,
    }
}
