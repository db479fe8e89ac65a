//! A node of the device tree together with the buses above it, which its addresses pass through.

use alloc::{vec, vec::Vec};
use baremeter_protocol::fdt::{Fdt, Node};

/// The nodes from the root down to the device.
#[derive(Clone)]
pub(super) struct Device<'a>(Vec<Node<'a>>);

impl<'a> Device<'a> {
    /// The device at a path such as `/soc/serial@1000`.
    pub fn at(fdt: Fdt<'a>, path: &str) -> Option<Self> {
        let mut device = Self(vec![fdt.root()]);
        for name in path.split('/').filter(|name| !name.is_empty()) {
            device.0.push(device.node().child(name)?);
        }
        Some(device)
    }

    /// Every enabled device that is `wanted`.
    pub fn all(fdt: Fdt<'a>, wanted: impl Fn(Node) -> bool) -> Vec<Self> {
        let mut found = Vec::new();
        Self(vec![fdt.root()]).search(&wanted, &mut found);
        found
    }

    fn search(&mut self, wanted: &dyn Fn(Node) -> bool, found: &mut Vec<Self>) {
        for child in self.node().children().filter(|child| child.is_enabled()) {
            self.0.push(child);
            found.extend(wanted(child).then(|| self.clone()));
            self.search(wanted, found);
            self.0.pop();
        }
    }

    pub fn node(&self) -> Node<'a> {
        self.0[self.0.len() - 1]
    }

    /// The physical address of one of its `reg` entries, or what is wrong with it.
    pub fn address(&self, index: usize) -> Result<u64, &'static str> {
        let [.., parent, node] = self.0[..] else { return Err("is the root") };
        let local = node.reg(parent).nth(index).ok_or("has no reg")?.start;
        let mut buses = self.0[..self.0.len() - 1].windows(2).rev();
        buses.try_fold(local, |at, pair| pair[1].translate(at, pair[0])).ok_or("is outside its buses' ranges")
    }

    /// Its first interrupt: the controller's phandle, and the cells that describe it.
    pub fn interrupt(&self) -> Option<(&'a [u8], &'a [u8])> {
        if let Some(both) = self.node().property("interrupts-extended") {
            return both.split_at_checked(4);
        }
        let controller = self.0.iter().rev().find_map(|node| node.property("interrupt-parent"));
        controller.zip(self.node().property("interrupts"))
    }
}
