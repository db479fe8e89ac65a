//! `list` and `events`: what there is to run, and to count.

use super::placement::CoreOption;
use crate::{
    files,
    report::{self, Format, table::Table},
    targets::{MachineSpec, Session, TargetOptions},
};
use anyhow::Result;
use baremeter_kernels::{CATALOGUE, Parameter};
use baremeter_pmu::{
    cpu::Midr,
    event::{Event, TABLE},
};
use baremeter_protocol::{
    command::Command,
    event::{EventKey, EventList},
    input::BadInput,
};

#[derive(clap::Args)]
pub struct ListOptions {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(clap::Args)]
pub struct EventsOptions {
    /// Only events whose name holds this, or anything that -e takes
    pattern: Option<String>,
    #[command(flatten)]
    core: CoreOption,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn kernels(options: &ListOptions) -> Result<()> {
    let mut table = Table::new(&["kernel", "parameter", "default", "min", "max", "about"]);
    for (kernel, parameter) in
        CATALOGUE.iter().flat_map(|kernel| kernel.parameters.iter().map(move |own| (kernel, own)))
    {
        let &Parameter { name, default, min, max, .. } = parameter;
        table.push([
            kernel.name.into(),
            name.into(),
            default.into(),
            min.into(),
            max.into(),
            kernel.about.into(),
        ]);
    }
    files::print(match options.format {
        Format::Text | Format::Table | Format::Markdown => table.page(&[], &[], options.format),
        Format::Json | Format::Bencher => table.json("kernels", []),
        Format::Csv => table.csv()?,
    })
}

/// What `events` was asked for: a part of a name, or anything that `-e` takes.
struct Pattern {
    part: String,
    named: Vec<EventKey>,
}

impl Pattern {
    /// Refuses one that matches no event of any core.
    fn new(text: &str) -> Result<Self, BadInput> {
        let part = text.trim_matches('*').to_uppercase();
        let is_part =
            TABLE.iter().map(|info| info.name).chain(EventKey::names()).any(|name| name.contains(&part));
        match text.parse::<EventList>() {
            Ok(list) => Ok(Self { part, named: list.events }),
            Err(_) if is_part => Ok(Self { part, named: Vec::new() }),
            Err(error) => Err(error),
        }
    }

    fn matches(&self, event: Event, core: Midr) -> bool {
        let name = EventKey::naming(event, core).to_string();
        // A number is no name, and "3" is not to find 0xc3.
        (name.contains(&self.part) && (self.part.is_empty() || !name.starts_with("0x")))
            || self.named.iter().flat_map(|key| key.expand(core)).any(|key| key.on(core) == Some(event))
    }
}

pub fn events(options: &EventsOptions) -> Result<()> {
    let text = options.pattern.as_deref().unwrap_or_default();
    let pattern = Pattern::new(text)?;
    let mut session =
        Session::open(&options.target, MachineSpec::cores(options.core.cores_for_qemu().unwrap_or(1)), None)?;
    let cores = options.core.numbers(|| session.describe())?;
    let log = session.record(|session| {
        for &core in &cores {
            session.send_command(Command::Events(core))?;
        }
        Ok(())
    })?;
    let mut table = Table::new(&["core", "number", "event", "status", "about", "reason"]);
    for offer in &log.offers {
        let event = offer.event;
        let midr = log.core(offer.core).midr;
        if pattern.matches(event, midr) {
            table.push([
                offer.core.into(),
                format!("{:#04x}", event.0).into(),
                EventKey::naming(event, midr).to_string().into(),
                offer.status.into_str().into(),
                event.info().map_or("this core's own; see its manual", |info| info.about).into(),
                Some(offer.reason.as_str()).filter(|reason| !reason.is_empty()).into(),
            ]);
        }
    }
    if table.is_empty() {
        return Err(
            BadInput(format!("{text} has no name on this core; `run -e` says whether it counts")).into()
        );
    }
    files::print(match options.format {
        Format::Text | Format::Table | Format::Markdown => {
            let described = cores.iter().map(|&core| report::describe_core(log.core(core)));
            table.page(
                &[report::source_line(log.source)].into_iter().chain(described).collect::<Vec<_>>(),
                &[],
                options.format,
            )
        }
        Format::Json | Format::Bencher => table.json("events", [("source", log.source.into_str().into())]),
        Format::Csv => table.csv()?,
    })
}
