//! What `probe` found: as a table, as JSON, and as a core file. All three use the core file's keys.

use super::{
    forms,
    pairs::{self, Pair},
};
use crate::{
    files,
    log::Log,
    probe::{
        Probed,
        instructions::{self, Timed},
    },
    report::{self, Format, Style, table::Table},
};
use anyhow::Result;
use baremeter_model::profile::Profile;
use baremeter_protocol::{
    input::{BadInput, Size},
    reading::Source,
    wire::{CRC32, Core},
};
use serde_json::{Value as Json, json};
use std::{fs, path::Path};

const CHECKSUM: &str = "# While this checksum fits, `probe --write` may replace the file:";

/// All that was found of one core.
pub struct OfCore<'a> {
    pub core: &'a Core,
    /// `None` if they were not looked for.
    pub caches: Option<Probed>,
    pub timed: Vec<Timed>,
}

impl OfCore<'_> {
    /// Whether no counter has counted. A loop that faults says nothing of that.
    pub fn is_empty(&self) -> bool {
        let has_caches = |found: &Probed| found.levels[0].size.is_some() || found.tlb_entries.is_some();
        self.caches.as_ref().is_some_and(|found| !has_caches(found))
            && self.timed.iter().all(|timed| timed.speed.is_err())
    }

    fn figures(&self) -> Vec<Figure> {
        self.caches.as_ref().map(|found| figures(self.core, found)).unwrap_or_default()
    }

    fn notes(&self) -> &[String] {
        self.caches.as_ref().map_or(&[], |found| &found.notes)
    }
}

/// One figure. `Json::Null` is "could not tell", or in `claimed`, that no ID register has it.
struct Figure {
    key: String,
    probed: Json,
    claimed: Json,
}

fn figures(core: &Core, found: &Probed) -> Vec<Figure> {
    let figure = |key: &str, probed, claimed| Figure { key: key.into(), probed, claimed };
    let cycles = |latency: Option<f64>| json!(latency.map(|cycles| cycles.round() as u64));
    let mut figures = vec![figure("line", json!(found.line), json!(core.caches.first().map(|l1| l1.line)))];
    for (index, (name, level)) in ["l1d", "l2", "l3"].into_iter().zip(found.levels).enumerate() {
        let claimed = core.caches.get(index);
        if name == "l3" && found.has_l3 == Some(false) {
            figures.push(figure(
                name,
                json!(false),
                json!(Some(claimed.is_some()).filter(|_| !core.caches.is_empty())),
            ));
            continue;
        }
        figures.push(figure(
            &format!("{name}.size"),
            json!(level.size),
            json!(claimed.map(|cache| cache.size)),
        ));
        figures.push(figure(
            &format!("{name}.ways"),
            json!(level.ways),
            json!(claimed.map(|cache| cache.ways)),
        ));
        figures.extend((index == 0).then(|| {
            figure("l1d.replacement", json!(level.replacement.map(|policy| policy.to_string())), Json::Null)
        }));
        figures.push(figure(&format!("{name}.latency"), cycles(level.latency), Json::Null));
    }
    figures.push(figure("memory.latency", cycles(found.memory_latency), Json::Null));
    figures.push(figure("dtlb.entries", json!(found.tlb_entries), Json::Null));
    figures
}

/// For CSV. An instruction that is not its form's example goes by its opcode.
fn of_instruction(timed: &Timed) -> Vec<Figure> {
    let is_example = timed.form.example().is_some_and(|example| example.opcode == timed.opcode);
    let name =
        if is_example { format!("forms.{}", timed.form.name()) } else { format!("{:08x}", timed.opcode) };
    let figure = |key, probed| Figure { key: format!("{name}.{key}"), probed, claimed: Json::Null };
    match &timed.speed {
        Ok(speed) => forms::figures(speed)
            .into_iter()
            .filter_map(|(key, value)| Some(figure(key, json!(value?))))
            .collect(),
        Err(_) => vec![figure("per_cycle", Json::Null)],
    }
}

/// A value with sizes as people write them.
fn readable(key: &str, value: &Json) -> Json {
    value
        .as_u64()
        .filter(|_| key.ends_with(".size"))
        .map_or(value.clone(), |bytes| Size(bytes).to_string().into())
}

fn page(source: Source, core: &Core, found: &Probed, format: Format) -> String {
    let mut table = Table::of_numbers(vec!["figure".into()], vec!["probed".into(), "ID registers".into()]);
    for Figure { key, probed, claimed } in figures(core, found) {
        let shown = |value: &Json| match value {
            Json::Bool(is_there) => json!(if *is_there { "present" } else { "none" }),
            _ => readable(&key, value),
        };
        let probed = match probed {
            Json::Null => "could not tell".into(),
            cycles if key.ends_with(".latency") => pairs::in_cycles(source, cycles).into(),
            other => shown(&other),
        };
        table.push([key.clone().into(), probed, shown(&claimed)]);
    }
    let estimates = (source != Source::Hardware).then(|| report::MEANING_OF_MARK.into());
    let below: Vec<String> =
        estimates.into_iter().chain(found.notes.iter().map(|note| format!("note: {note}"))).collect();
    table.page(&[report::source_line(source), format!("core {}: {}", core.number, core.cpu)], &below, format)
}

fn object(found: &OfCore) -> Json {
    let core = found.core;
    let mut object = json!({"core": core.number, "cpu": core.cpu});
    for Figure { key, probed, .. } in found.figures().into_iter().filter(|figure| !figure.probed.is_null()) {
        *key.split('.').fold(&mut object, |table, name| &mut table[name]) = probed;
    }
    object["notes"] = json!(found.notes());
    if !found.timed.is_empty() {
        object["instructions"] = found.timed.iter().map(forms::json).collect();
    }
    object
}

/// `head` is a log that has the source and the cores.
pub fn results(head: &Log, probed: &[OfCore], pairs: &[Pair], format: Format) -> Result<String> {
    match format {
        Format::Json | Format::Bencher => {
            let mut document = report::json(head, &Style::default());
            document["probed"] = probed.iter().map(object).collect();
            document["pairs"] = pairs.iter().map(Pair::json).collect();
            Ok(report::json_text(&document))
        }
        Format::Csv => {
            let mut table = Table::new(&["source", "core", "cpu", "figure", "probed", "claimed"]);
            for found in probed {
                let core = found.core;
                for Figure { key, probed, claimed } in
                    found.figures().into_iter().chain(found.timed.iter().flat_map(of_instruction))
                {
                    table.push([
                        json!(head.source.into_str()),
                        json!(core.number),
                        json!(core.cpu),
                        json!(key),
                        probed,
                        claimed,
                    ]);
                }
                for note in found.notes() {
                    tell!("note: core {}: {note}", core.number);
                }
            }
            for Pair { cores: [one, other], latency } in pairs {
                let cpu = &head.core(*one).cpu;
                let figure = format!("core{other}.latency");
                table.push([
                    json!(head.source.into_str()),
                    json!(one),
                    json!(cpu),
                    json!(figure),
                    json!(latency.as_ref().ok()),
                    Json::Null,
                ]);
            }
            table.csv()
        }
        _ => {
            let mut pages = Vec::new();
            for OfCore { core, caches, timed } in probed {
                pages.extend(caches.as_ref().map(|found| page(head.source, core, found, format)));
                if !timed.is_empty() {
                    pages.push(forms::page(head.source, core, timed, format));
                }
            }
            if !pairs.is_empty() {
                pages.push(pairs::page(head.source, pairs, format));
            }
            Ok(pages.join("\n"))
        }
    }
}

/// A file that `--cpu` takes. A figure that the model cannot have is left as a comment.
pub fn core_file(source: Source, found: &OfCore, pairs: &[Pair]) -> String {
    let core = found.core;
    let cpu = core.midr.to_string();
    let identity = match Profile::named(&cpu) {
        Ok(_) => format!("base = \"{cpu}\""),
        Err(_) => format!("midr = {:#x}", core.midr.0),
    };
    let head = format!(
        "# Probed on core {}, with {}.\n# What it leaves out comes from its base.\nname = \"probed-{cpu}\"\n{identity}\n",
        core.number,
        report::source_line(source)
    );
    let figures = found.figures().into_iter().filter(|figure| !figure.probed.is_null());
    let mut lines: Vec<String> =
        figures.map(|Figure { key, probed, .. }| format!("{key} = {}\n", readable(&key, &probed))).collect();
    // The model has one latency for all pairs, so it gets the one to the nearest core.
    let own_pairs = pairs.iter().filter(|pair| pair.cores[0] == core.number);
    let nearest = own_pairs.filter_map(|pair| pair.latency.as_ref().ok()).min();
    lines.extend(nearest.map(|cycles| format!("coherence.latency = {cycles}\n")));
    let base = Profile::named(&cpu).unwrap_or_else(|_| Profile::usual());
    lines.extend(instructions::core_file_lines(&found.timed, &base));
    while let Err((line, why)) = Profile::from_text(&format!("{head}{}", lines.concat())) {
        let Some(line) = line.checked_sub(head.lines().count() + 1).and_then(|index| lines.get_mut(index))
        else {
            break;
        };
        tell!("warning: `{}` is written as a comment: {why}", line.trim_end());
        *line = format!("# {}    The model cannot have this: {why}\n", line.trim_end());
    }
    let notes: String = found.notes().iter().map(|note| format!("# The probe {note}.\n")).collect();
    let text = format!("{head}{}{notes}", lines.concat());
    format!("{text}{CHECKSUM} {:08x}\n", CRC32.checksum(text.as_bytes()))
}

/// Refuses to replace anything but what [`core_file`] wrote.
pub fn check_may_replace(file: &Path) -> Result<(), BadInput> {
    let is_as_written = |old: String| {
        old.rsplit_once(CHECKSUM)
            .is_some_and(|(text, sum)| sum.trim() == format!("{:08x}", CRC32.checksum(text.as_bytes())))
    };
    if fs::read_to_string(file).is_ok_and(is_as_written) { Ok(()) } else { files::ensure_unused(file) }
}
