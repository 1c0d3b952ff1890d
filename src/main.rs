//! The `inquest` binary.

// librdkafka allocates for every record and header, so this replaces the C allocator too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Bursts pass from thread to thread, and a second's worth of freed pages would stay resident.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 50);
    inquest::cli::main()
}
