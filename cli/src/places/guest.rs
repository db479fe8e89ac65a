//! The places of a whole guest under `emulate`, on all of its cores, whatever it does with the PMU.

use super::{Breakdown, DebugInfo, Instruction, callgrind};
use crate::{
    files,
    report::source_line,
    targets::{AttributionFile, QemuOptions},
};
use anyhow::{Context, Result};
use baremeter_model::{
    config::{Attribute, Config},
    model_info,
};
use baremeter_protocol::{
    bad,
    event::{EventKey, EventList},
    reading::Source,
};
use std::path::Path;

const USUAL_EVENTS: &str =
    "INST_RETIRED,L1D_CACHE,L1D_CACHE_REFILL,L2D_CACHE_REFILL,L1I_CACHE_REFILL,L1D_TLB_REFILL";

pub struct GuestProfile<'a> {
    output: &'a Path,
    file: AttributionFile,
    events: Vec<String>,
    remarks: Vec<String>,
}

impl<'a> GuestProfile<'a> {
    /// Sets the model up for the events of these `-e` options.
    pub fn ask_for(
        output: &'a Path,
        lists: &[String],
        qemu: &QemuOptions,
        config: &mut Config,
    ) -> Result<Self> {
        if config.entry.is_none() {
            return Err(bad!("--callgrind needs the guest as an ELF file, for its symbols").into());
        }
        let has =
            |option: &str| qemu.qemu_arg.iter().any(|argument| argument.to_string_lossy().contains(option));
        if has("-semihosting") && (qemu.smp.is_some_and(|cores| cores > 1) || has("-smp")) {
            return Err(bad!(
                "--callgrind takes semihosting on one core only, since its exit does not stop the others"
            )
            .into());
        }
        let list: EventList = if lists.is_empty() { USUAL_EVENTS.into() } else { lists.join(",") }.parse()?;
        if list.levels.is_some() {
            return Err(bad!("--callgrind counts at every level, so its events take no :u or :k").into());
        }
        let midr = config.profile.midr();
        let offered = model_info(config);
        let mut remarks = vec![source_line(Source::Model), format!("core: {}", config.profile.name)];
        let mut events = Vec::new();
        let mut numbers = Vec::new();
        for key in list.events.iter().flat_map(|key| EventKey::expand(*key, midr)) {
            match key
                .on(midr)
                .filter(|event| offered.counted.contains(event) || offered.estimated.contains(event))
            {
                Some(event) if numbers.contains(&event) => {}
                Some(event) => {
                    remarks.extend(offered.estimated.contains(&event).then(|| format!("estimated: {key}")));
                    events.push(key.to_string());
                    numbers.push(event);
                }
                None => tell!("warning: the modelled {} does not count {key}", config.profile.name),
            }
        }
        if events.is_empty() {
            return Err(
                bad!("none of those events is counted; `baremeter events` lists those that are").into()
            );
        }
        let file = AttributionFile::new()?;
        file.ask_for(Attribute::Everything(numbers), config);
        Ok(Self { output, file, events, remarks })
    }

    /// Call it when QEMU has ended. `elf` is the contents of the file at `path`.
    pub fn write(self, path: &Path, elf: &[u8]) -> Result<()> {
        let cores = self.file.read()?;
        let mut all = Breakdown::new(self.events);
        anyhow::ensure!(
            !cores.is_empty(),
            "QEMU ended before the model could say where the events came from"
        );
        let add_all = |info: &mut DebugInfo| {
            for site in cores.iter().flat_map(|core| &core.sites) {
                let place = info.place(Instruction { address: site.address, opcode: site.opcode });
                all.add(place, site.counts.iter().map(|&count| count as i64).enumerate());
            }
        };
        DebugInfo::with(elf, add_all)
            .with_context(|| format!("cannot read the debug information of {}", path.display()))?;
        Ok(files::write(self.output, callgrind::text(&all, &path.display().to_string(), &self.remarks))?)
    }
}
