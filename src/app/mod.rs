//! The firmware's behaviour: start-up, measuring, and the console. Safe Rust over `hw`.

/// Prints a line on the console.
macro_rules! say {
    ($($text:tt)*) => { $crate::app::reply::say(format_args!($($text)*)) };
}

mod core_state;
mod counters;
mod files;
mod log;
mod pace;
mod profiler;
mod program_run;
mod program_sampler;
mod reply;
mod resources;
mod runner;
mod sampler;
mod shell;
mod system;
mod together;
mod uploads;

use crate::hw::{
    callee::TrustInUploads, cpu, exit, gic, kernel_space::KernelSpace, memory::Memory, model, uart, watchdog,
};
use baremeter_firmware::platform::board::{self, Board, Options, interrupt::Interrupts};
use baremeter_protocol::{fdt::Fdt, wire::BANNER};
use core::fmt::Display;
pub use system::other_core_main;

fn or_stop<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|error| exit::fatal(format_args!("{error}")))
}

pub fn boot_core_main(mut memory: Memory, trust: TrustInUploads, entry_level: u8) -> ! {
    let tree = or_stop(Fdt::new(memory.tree()));
    let options = Options::of(tree);
    exit::allow_semihosting(options.semihosting);
    let console = or_stop(board::console(tree, &options));
    uart::open(console, &mut memory);
    say!("\r\n{BANNER} (version {})", env!("CARGO_PKG_VERSION"));
    cpu::unmask_serror();
    watchdog::take_over(&board::watchdogs(tree), &mut memory);
    for error in &options.errors {
        say!("ignored: {error}");
    }

    let mut board = or_stop(Board::new(tree));
    let listed = board.cpus.len();
    board.keep_first_cores(cpu::affinity());
    if board.cpus.len() < listed {
        say!("using {} of the {listed} cores", board.cpus.len());
    }
    if let Some(interrupts) = Interrupts::find(tree, console, &board.cpus) {
        gic::open(&interrupts, &board.cpus, &mut memory);
        if interrupts.console.is_some() {
            uart::interrupt_on_receiving();
        }
    }
    if let Some(info) = &board.model {
        model::connect(info);
    }
    let space = or_stop(KernelSpace::new(memory, &board, options.zeroed_ram));
    let resources =
        resources::Resources { space, trust, is_under_kvm: options.kvm, report: Default::default() };
    let system = or_stop(system::System::start(&board, resources, entry_level));
    shell::Shell::new(system).serve(!options.no_autorun)
}
