//! The `tflite-fuse` command.

fn main() -> std::process::ExitCode {
    tflite_fuse::cli::run(std::env::args_os()).into()
}
