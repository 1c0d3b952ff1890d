//! The `inquest` binary.

// librdkafka allocates for every record and header, so this replaces the C allocator too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    inquest::cli::main()
}
