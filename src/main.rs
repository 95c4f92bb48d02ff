use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: tranche::Allocator = tranche::Allocator;

fn main() -> ExitCode {
    tranche::Engine::new().main()
}
