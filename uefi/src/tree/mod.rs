//! Writes the device tree that the Image boots with.

mod from_acpi;
mod writer;

use alloc::{format, vec::Vec};
use baremeter_protocol::fdt::{Fdt, Node};
use core::ops::Range;
pub use from_acpi::from_acpi;
use writer::Writer;

fn copy(node: Node, tree: &mut Writer) {
    tree.node(node.name, |tree| {
        for (name, value) in node.properties() {
            tree.property(name, value);
        }
        for child in node.children() {
            copy(child, tree);
        }
    });
}

/// `ram` as a `reg` property, in the cells that `root` gives an address and a size. What they cannot express
/// is left out.
fn memory_reg(root: Node, ram: &[Range<u64>]) -> Vec<u8> {
    let (address_bytes, size_bytes) = root.cell_bytes();
    let largest = |bytes: usize| if bytes < 8 { (1 << (8 * bytes)) - 1 } else { u64::MAX };
    let mut reg = Vec::new();
    for bank in ram.iter().filter(|bank| bank.start <= largest(address_bytes)) {
        let size = (bank.end - bank.start).min(largest(size_bytes));
        reg.extend(&u128::from(bank.start).to_be_bytes()[16 - address_bytes..]);
        reg.extend(&u128::from(size).to_be_bytes()[16 - size_bytes..]);
    }
    reg
}

/// A copy of `base` that has `ram` as its only memory, and `arguments` after its own boot arguments.
///
/// A tree's own memory nodes include what UEFI's runtime services and the secure firmware still use.
pub fn completed(base: Fdt, ram: &[Range<u64>], arguments: &str) -> Vec<u8> {
    let root = base.root();
    let chosen = root.child("chosen");
    let own_arguments = chosen.and_then(|chosen| chosen.text("bootargs")).unwrap_or_default();
    let is_replaced = |node: &Node| {
        node.text("device_type") == Some("memory")
            || chosen.is_some_and(|chosen| chosen.offset == node.offset)
    };
    Writer::tree(base.reservations(), |tree| {
        for (name, value) in root.properties() {
            tree.property(name, value);
        }
        tree.node("chosen", |tree| {
            tree.text("bootargs", format!("{own_arguments} {arguments}").trim());
            for (name, value) in chosen.into_iter().flat_map(Node::properties) {
                if name != "bootargs" {
                    tree.property(name, value);
                }
            }
            for child in chosen.into_iter().flat_map(Node::children) {
                copy(child, tree);
            }
        });
        tree.node(&format!("memory@{:x}", ram.first().map_or(0, |bank| bank.start)), |tree| {
            tree.text("device_type", "memory");
            tree.property("reg", &memory_reg(root, ram));
        });
        for child in root.children().filter(|child| !is_replaced(child)) {
            copy(child, tree);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{env, fs, path::Path};

    /// Every property below `node`, with its path.
    fn properties<'a>(node: Node<'a>, path: &str) -> Vec<(String, &'a [u8])> {
        let mut all: Vec<_> =
            node.properties().map(|(name, value)| (format!("{path}/{name}"), value)).collect();
        for child in node.children() {
            all.extend(properties(child, &format!("{path}/{}", child.name)));
        }
        all
    }

    fn all_but_memory_and_arguments(tree: Fdt<'_>) -> Vec<(String, &[u8])> {
        let mut all = properties(tree.root(), "");
        all.retain(|(path, _)| {
            !path.starts_with("/memory@") && !path.starts_with("/memory/") && path != "/chosen/bootargs"
        });
        all.sort();
        all
    }

    #[test]
    #[ignore = "needs BAREMETER_DATA"]
    fn real_trees_are_copied_whole_with_data() {
        let folder =
            Path::new(&env::var_os("BAREMETER_DATA").expect("this test needs BAREMETER_DATA")).join("dtb");
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|kind| kind == "dtb")).collect();
        assert!(!paths.is_empty());
        let ram = [0x4000_0000..0x5000_0000, 0x6000_0000..0x7000_0000];
        for path in paths {
            let original = fs::read(&path).unwrap();
            let original = Fdt::new(&original).unwrap();
            let copy = completed(original, &ram, "");
            let copy = Fdt::new(&copy).unwrap();
            assert!(all_but_memory_and_arguments(copy) == all_but_memory_and_arguments(original), "{path:?}");
            assert!(copy.reservations().eq(original.reservations()), "{path:?}");
            assert_eq!(baremeter_firmware::platform::board::Board::new(copy).unwrap().ram, ram, "{path:?}");
        }
    }
}
