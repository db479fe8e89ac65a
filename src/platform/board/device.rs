//! A node of the device tree together with the buses above it, which its addresses pass through.

use alloc::{vec, vec::Vec};
use baremeter_protocol::fdt::{Fdt, Node};
use core::ops::Range;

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
        Ok(self.addresses(index)?.start)
    }

    /// The same with its end.
    pub fn addresses(&self, index: usize) -> Result<Range<u64>, &'static str> {
        let [.., parent, node] = self.0[..] else { return Err("is the root") };
        let local = node.reg(parent).nth(index).ok_or("has no reg")?;
        let mut buses = self.0[..self.0.len() - 1].windows(2).rev();
        let start = buses.try_fold(local.start, |at, pair| pair[1].translate(at, pair[0]));
        let start = start.ok_or("is outside its buses' ranges")?;
        Ok(start..start.saturating_add(local.end - local.start))
    }

    /// The cells that describe each of its interrupts, if they go to this controller.
    pub fn interrupts(&self, controller: Node) -> Vec<&'a [u8]> {
        let phandle = controller.property("phandle");
        let cells = controller.number("#interrupt-cells").unwrap_or(3).clamp(1, 4) as usize;
        if let Some(all) = self.node().property("interrupts-extended") {
            // Another controller's entries have another length, so nothing behind one of them can be read.
            let entries = all.chunks(4 * (1 + cells)).map_while(|entry| entry.strip_prefix(phandle?));
            return entries.collect();
        }
        let parent = self.0.iter().rev().find_map(|node| node.property("interrupt-parent"));
        let all = self.node().property("interrupts").filter(|_| parent.is_some() && parent == phandle);
        all.unwrap_or_default().chunks(4 * cells).collect()
    }
}
