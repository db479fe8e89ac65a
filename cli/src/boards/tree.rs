//! A device tree in a file, read before a board boots with it: a firmware with no console cannot
//! say what is wrong.

use crate::files;
use baremeter_firmware::platform::board::{self, Board, Options, Uart};
use baremeter_protocol::{bad, fdt, input::BadInput};
use std::path::{Path, PathBuf};

pub struct Tree {
    path: PathBuf,
    pub cores: usize,
    unknown_console: Option<String>,
    /// Why the firmware's own code finds no console in it, with the cure.
    missing_console: Option<String>,
}

/// What happens to a tree between its file and the firmware.
#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    AsItIs,
    /// A boot loader or an overlay may enable a UART, or choose another.
    MayChange,
}

fn missing_console(tree: fdt::Fdt) -> Option<String> {
    let error = board::console(tree, &Options::of(tree)).err()?;
    Some(match board::intended_console(tree) {
        Some(Uart { kind, base }) => {
            format!(
                "{error}. If the boot loader prints there, add --append baremeter.console={kind},{base:#x}"
            )
        }
        None => error.to_string(),
    })
}

impl Tree {
    pub fn read(path: &Path) -> Result<Self, BadInput> {
        let bytes = files::read(path, fdt::MAX_SIZE as u64)?;
        let tree = fdt::Fdt::new(&bytes).map_err(|error| bad!("{}: {error}", path.display()))?;
        let board = Board::new(tree).map_err(|error| bad!("{}: {error}", path.display()))?;
        let unknown_console = board::unknown_console(tree).filter(|_| Options::of(tree).console.is_none());
        Ok(Self {
            path: path.into(),
            cores: board.cpus.len(),
            unknown_console,
            missing_console: missing_console(tree),
        })
    }

    /// Refuses a tree with which the firmware would be silent, unless the boot `arguments` name a console.
    pub fn check_console(&self, arguments: &str, handling: Handling) -> Result<(), BadInput> {
        let path = self.path.display();
        match (&self.unknown_console, &self.missing_console) {
            _ if Options::parse(arguments).console.is_some() => Ok(()),
            (Some(kind), _) => Err(bad!(
                "{path}: its console is {kind}, so the firmware would be silent. It drives PL011, 16550, Cadence and i.MX UARTs; name one with the boot argument baremeter.console=KIND,ADDRESS"
            )),
            (None, Some(why)) if handling == Handling::AsItIs => {
                Err(bad!("{path}: the firmware would be silent, since {why}"))
            }
            (None, _) => Ok(()),
        }
    }
}
