//! The program `jianmu`, for the tests beside this file.

fn main() -> std::process::ExitCode {
    jianmu::cli::main()
}
