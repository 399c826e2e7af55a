//! The program `jianmu`.

fn main() -> std::process::ExitCode {
    jianmu::cli::main()
}
