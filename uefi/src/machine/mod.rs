//! Chooses between the device tree and the ACPI tables that UEFI offers, and checks that the Image can boot
//! with the result. Once boot services have ended, a firmware without a console could not say what is wrong.

#[cfg(test)]
mod tests;

use crate::{acpi, memory::Memory, tree};
use alloc::{string::String, vec::Vec};
use baremeter_firmware::platform::board::{self, Board, Options, Uart};
use baremeter_protocol::{
    fdt::{self, Fdt},
    input::BadInput,
};
use core::{fmt, ops::Range};

/// What the banks of RAM may add to a tree. UEFI's memory map is read only up to a size that needs less.
const ROOM_FOR_RAM: usize = 256 << 10;

/// The addresses that UEFI's configuration table gives.
#[derive(Clone, Copy, Default)]
pub struct Offered {
    pub tree: Option<u64>,
    pub rsdp: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("UEFI offers neither ACPI tables nor a device tree")]
    NoDescription,
    #[error(transparent)]
    Acpi(#[from] acpi::Error),
    #[error(
        "{0}; turn on serial console redirection in UEFI's setup, or name a UART with the boot argument \
         baremeter.console=KIND,ADDRESS"
    )]
    NoConsole(acpi::Error),
    #[error("UEFI's device tree at {0:#x} is outside the memory that holds tables")]
    TreeOutside(u64),
    #[error(transparent)]
    Tree(#[from] fdt::Error),
    #[error("the device tree is larger than the limit of {} KiB", (fdt::MAX_SIZE - ROOM_FOR_RAM) >> 10)]
    TooLarge,
    #[error(transparent)]
    Board(#[from] board::Error),
    #[error("the core that has booted, with MPIDR {0:#x}, is not among those that UEFI lists")]
    BootCore(u64),
    #[error("{0}")]
    Argument(BadInput),
}

/// A machine on which the Image will find its console and the core that it runs on.
#[derive(Debug)]
pub struct Machine {
    /// A valid tree, still without the RAM and the boot arguments.
    base: Vec<u8>,
    arguments: String,
    source: &'static str,
    cores: usize,
    console: Uart,
}

fn offered_tree(memory: &dyn Memory, address: u64) -> Result<Vec<u8>, Error> {
    let bytes = |length| memory.bytes(address, length).ok_or(Error::TreeOutside(address));
    let header = bytes(fdt::header::TOTAL_SIZE + 4)?;
    if fdt::word(header, 0) != Some(fdt::MAGIC) {
        return Err(fdt::Error::Magic.into());
    }
    let size = fdt::word(header, fdt::header::TOTAL_SIZE).map(|size| size as usize);
    Ok(bytes(size.filter(|&size| size <= fdt::MAX_SIZE).ok_or(fdt::Error::Size)?)?.into())
}

impl Machine {
    /// Reads the tree as the firmware will.
    fn checked(base: Vec<u8>, source: &'static str, arguments: &str, boot_core: u64) -> Result<Self, Error> {
        let whole = tree::completed(Fdt::new(&base)?, &[], arguments);
        if whole.len() > fdt::MAX_SIZE - ROOM_FOR_RAM {
            return Err(Error::TooLarge);
        }
        let whole = Fdt::new(&whole)?;
        let cpus = Board::new(whole)?.cpus;
        let console = board::console(whole, &Options::of(whole))?;
        if !cpus.iter().any(|cpu| cpu.mpidr == boot_core) {
            return Err(Error::BootCore(boot_core));
        }
        Ok(Self { base, arguments: arguments.into(), source, cores: cpus.len(), console })
    }

    /// Takes UEFI's tree, or else ACPI's tables. A boot manager may leave a tree that holds only `/chosen`, so
    /// one that does not do is passed over if there are tables. `boot_core` is this core's affinity.
    pub fn find(
        memory: &dyn Memory,
        offered: Offered,
        arguments: &str,
        boot_core: u64,
    ) -> Result<Self, Error> {
        let mut options = Options::parse(arguments);
        // It may have been meant to name the console, and so be shown nowhere else.
        if let Some(error) = options.errors.pop() {
            return Err(Error::Argument(error));
        }
        let by_tree = offered
            .tree
            .ok_or(Error::NoDescription)
            .and_then(|address| offered_tree(memory, address))
            .and_then(|base| Self::checked(base, "UEFI's device tree", arguments, boot_core));
        let Some(rsdp) = offered.rsdp.filter(|_| by_tree.is_err()) else { return by_tree };
        let description = acpi::read(memory, rsdp)?;
        if options.console.is_none() {
            description.console.map_err(Error::NoConsole)?;
        }
        Self::checked(tree::from_acpi(&description), "ACPI", arguments, boot_core)
    }

    /// The tree for the Image.
    pub fn tree(&self, ram: &[Range<u64>]) -> Vec<u8> {
        tree::completed(Fdt::new(&self.base).expect("it has been checked"), ram, &self.arguments)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { source, cores, console: Uart { kind, base }, .. } = self;
        let plural = if *cores == 1 { "" } else { "s" };
        write!(f, "{source} lists {cores} core{plural}. The console is the {kind} UART at {base:#x}.")
    }
}
