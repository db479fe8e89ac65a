//! Prepares the guest's device tree: it announces the model, and hides the monitor's RAM.

use crate::{config::Config, model_info};
use baremeter_monitor::RAM_START;
use baremeter_protocol::{
    bad,
    fdt::{self, Fdt, header},
    input::BadInput,
};

/// The tree for the guest, made from the emulator's.
pub fn announce(tree: &[u8], config: &Config) -> Result<Vec<u8>, BadInput> {
    let fdt = Fdt::new(tree).map_err(|error| bad!("{error}"))?;
    let chosen = fdt.root().child("chosen").ok_or_else(|| bad!("the device tree has no /chosen"))?;
    let memory = fdt.root().child("memory").and_then(|node| node.property("reg"));
    let memory =
        memory.filter(|reg| *reg == [RAM_START, config.total_ram()].map(u64::to_be_bytes).as_flattened());
    let memory =
        memory.ok_or_else(|| bad!("the machine's RAM is not the one bank that the model was told of"))?;

    let strings = fdt.field(header::STRINGS);
    let strings_size = fdt.field(header::STRINGS_SIZE);
    let mut out = tree
        .get(..strings + strings_size)
        .filter(|_| strings > chosen.offset)
        .ok_or_else(|| bad!("the device tree's strings are not last"))?
        .to_vec();
    let size_cell = memory.as_ptr().addr() - tree.as_ptr().addr() + 8;
    out[size_cell..size_cell + 8].copy_from_slice(&config.ram.to_be_bytes());

    let mut properties = Vec::new();
    for (name, value) in model_info(config).properties() {
        let head = [fdt::PROPERTY, value.len() as u32, (out.len() - strings) as u32];
        properties.extend(head.into_iter().flat_map(u32::to_be_bytes).chain(value));
        properties.resize(properties.len().next_multiple_of(4), 0);
        out.extend(name.bytes().chain([0]));
    }
    let grown = properties.len();
    let strings_size = out.len() - strings;
    out.splice(chosen.offset..chosen.offset, properties);
    for (field, value) in [
        (header::TOTAL_SIZE, out.len().max(fdt.field(header::TOTAL_SIZE))),
        (header::STRINGS, strings + grown),
        (header::STRINGS_SIZE, strings_size),
        (header::STRUCTURE_SIZE, fdt.field(header::STRUCTURE_SIZE) + grown),
    ] {
        out[field..field + 4].copy_from_slice(&(value as u32).to_be_bytes());
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_firmware::platform::board::Board;
    use baremeter_pmu::event::*;

    #[test]
    fn the_firmware_finds_the_announcement_and_less_ram() -> Result<(), vm_fdt::Error> {
        let config = Config::new(crate::profile::Profile::usual());
        let mut tree = vm_fdt::FdtWriter::new()?;
        let root = tree.begin_node("")?;
        tree.property_u32("#size-cells", 2)?;
        let chosen = tree.begin_node("chosen")?;
        tree.end_node(chosen)?;
        let memory = tree.begin_node("memory@40000000")?;
        tree.property_string("device_type", "memory")?;
        tree.property_array_u64("reg", &[0x4000_0000, 258 << 20])?;
        tree.end_node(memory)?;
        let cpus = tree.begin_node("cpus")?;
        let cpu = tree.begin_node("cpu@0")?;
        tree.property_string("device_type", "cpu")?;
        tree.property_array_u32("reg", &[0, 0, 0])?;
        for node in [cpu, cpus, root] {
            tree.end_node(node)?;
        }

        let announced = announce(&tree.finish()?, &config).unwrap();
        let board = Board::new(Fdt::new(&announced).unwrap()).unwrap();
        assert_eq!((board.ram.len(), board.ram[0].end), (1, 0x5000_0000));
        let model = board.model.unwrap();
        assert_eq!(model.setup, config.setup());
        assert!(model.counted.contains(&L1D_CACHE_REFILL) && !model.counted.contains(&INST_SPEC));
        assert!(
            [CPU_CYCLES, STALL, INST_SPEC, BR_MIS_PRED_RETIRED]
                .iter()
                .all(|event| model.estimated.contains(event))
        );
        Ok(())
    }
}
