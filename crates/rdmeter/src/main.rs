//! A stopwatch for RDMA.

fn main() -> std::process::ExitCode {
    rdmeter::main()
}
