//! The places of a whole guest under `emulate`, on all of its cores, whatever it does with the PMU.

use super::{
    Annotation, Breakdown, DebugInfo, Instruction, Variables,
    annotation::Share,
    data::{DataNames, Layout},
    hints, sharing,
};
use crate::targets::{AttributionFile, QemuOptions};
use anyhow::{Context, Result};
use baremeter_model::{
    attribution::Attribution,
    config::{Attribute, Config},
    hints::DataDetail,
    model_info,
};
use baremeter_protocol::{
    bad,
    event::{EventKey, EventList},
};
use std::{path::Path, sync::Arc};

const USUAL_EVENTS: &str =
    "INST_RETIRED,L1D_CACHE,L1D_CACHE_REFILL,L2D_CACHE_REFILL,L1I_CACHE_REFILL,L1D_TLB_REFILL";

pub struct GuestProfile<'a> {
    elf: &'a [u8],
    file: AttributionFile,
    events: Vec<EventKey>,
    is_estimated: Vec<bool>,
    data: Option<DataDetail>,
    /// Empty unless `data` asks for them.
    variables: Arc<Variables>,
}

impl<'a> GuestProfile<'a> {
    /// Sets the model up for the events of these `-e` options.
    pub fn ask_for(
        elf: &'a [u8],
        lists: &[String],
        data: Option<DataDetail>,
        qemu: &QemuOptions,
        config: &mut Config,
    ) -> Result<Self> {
        if config.entry.is_none() {
            return Err(bad!("a profile needs the guest as an ELF file, for its symbols").into());
        }
        let has =
            |option: &str| qemu.qemu_arg.iter().any(|argument| argument.to_string_lossy().contains(option));
        if has("-semihosting") && (qemu.smp.is_some_and(|cores| cores > 1) || has("-smp")) {
            return Err(bad!(
                "a profile takes semihosting on one core only, since its exit does not stop the others"
            )
            .into());
        }
        let list: EventList = if lists.is_empty() { USUAL_EVENTS.into() } else { lists.join(",") }.parse()?;
        if list.levels.is_some() {
            return Err(bad!("a profile counts at every level, so its events take no :u or :k").into());
        }
        let midr = config.profile.midr();
        let offered = model_info(config);
        let mut is_estimated = Vec::new();
        let mut events = Vec::new();
        let mut numbers = Vec::new();
        for key in list.events.iter().flat_map(|key| EventKey::expand(*key, midr)) {
            match key
                .on(midr)
                .filter(|event| offered.counted.contains(event) || offered.estimated.contains(event))
            {
                Some(event) if numbers.contains(&event) => {}
                Some(event) => {
                    is_estimated.push(offered.estimated.contains(&event));
                    events.push(key);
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
        let variables = Arc::new(if data.is_some() { Variables::of(elf, 0) } else { Variables::default() });
        let file = AttributionFile::new(&hints::for_guest(elf, &variables, data))?;
        file.ask_for(Attribute::Everything(numbers), config);
        Ok(Self { elf, file, events, is_estimated, data, variables })
    }

    fn annotate(&self, title: String, cores: &[Attribution], info: &mut DebugInfo) -> Annotation {
        let mut breakdown = Breakdown::new(self.events.iter().map(EventKey::to_string).collect());
        for site in cores.iter().flat_map(|core| &core.sites) {
            let place = info.place(Instruction { address: site.address, opcode: site.opcode });
            breakdown.add(place, site.counts.iter().map(|&count| count as i64).enumerate());
        }
        let mut annotation = Annotation {
            title,
            events: self.events.clone(),
            is_estimated: self.is_estimated.clone(),
            copies: 1,
            breakdown,
            ..Annotation::default()
        };
        let columns = || (0..self.events.len()).map(|event| (event, event)).collect();
        let shares: Vec<Share> = cores
            .iter()
            .map(|sample| Share { sample, columns: columns(), sign: 1, left_out: None })
            .collect();
        // A stack that starts at reset or at an exception has been called from address 0.
        let chain = |at: &Instruction| if at.address == 0 { Vec::new() } else { info.chain(*at) };
        let names = self.data.map(|_| DataNames { variables: self.variables.clone(), layout: Layout::Guest });
        annotation.explain(&shares, |all| all.iter().map(chain).collect(), names);
        annotation
    }

    /// Call it when QEMU has ended. It gives one annotation, or one for each core where lines are told apart.
    pub fn read(&self, path: &Path) -> Result<Vec<Annotation>> {
        let cores = self.file.read()?;
        anyhow::ensure!(
            !cores.is_empty(),
            "QEMU ended before the model could say where the events came from"
        );
        let name = path.display();
        let annotate_all = |info: &mut DebugInfo| {
            if self.data != Some(DataDetail::Lines) {
                return vec![self.annotate(name.to_string(), &cores, info)];
            }
            let one = |own: &[Attribution]| self.annotate(format!("{name}, core {}", own[0].core), own, info);
            cores.chunks(1).map(one).collect()
        };
        let mut annotations = DebugInfo::with(self.elf, annotate_all)
            .with_context(|| format!("cannot read the debug information of {name}"))?;
        let with_data = cores.iter().zip(&mut annotations);
        let mut with_data: Vec<_> =
            with_data.filter_map(|(own, each)| Some((own.core, each.data.as_mut()?))).collect();
        sharing::find_contention(&mut with_data);
        Ok(annotations)
    }
}
