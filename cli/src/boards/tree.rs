//! A device tree in a file, read before a board boots with it: a firmware with no console cannot
//! say what is wrong.

use crate::files;
use baremeter_firmware::platform::board::{self, Board, Options};
use baremeter_protocol::{bad, fdt, input::BadInput};
use std::path::{Path, PathBuf};

pub struct Tree {
    path: PathBuf,
    pub cores: usize,
    unknown_console: Option<String>,
}

impl Tree {
    pub fn read(path: &Path) -> Result<Self, BadInput> {
        let bytes = files::read(path, fdt::MAX_SIZE as u64)?;
        let tree = fdt::Fdt::new(&bytes).map_err(|error| bad!("{}: {error}", path.display()))?;
        let board = Board::new(tree).map_err(|error| bad!("{}: {error}", path.display()))?;
        let unknown_console = board::unknown_console(tree).filter(|_| Options::of(tree).console.is_none());
        Ok(Self { path: path.into(), cores: board.cpus.len(), unknown_console })
    }

    /// Refuses a console that the firmware cannot drive, unless the boot `arguments` name another.
    pub fn check_console(&self, arguments: &str) -> Result<(), BadInput> {
        match self.unknown_console.as_ref().filter(|_| Options::parse(arguments).console.is_none()) {
            Some(kind) => Err(bad!(
                "{}: its console is {kind}, so the firmware would be silent. It drives PL011, 16550, Cadence and i.MX UARTs; name one with the boot argument baremeter.console=KIND,ADDRESS",
                self.path.display()
            )),
            None => Ok(()),
        }
    }
}
