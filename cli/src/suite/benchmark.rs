//! One benchmark: its options, its cores and its parameters, all checked before anything runs.

use super::{
    file::{CPU, FAIL_ON, KERNEL, PARAMETER, Section, Setting, SuiteFile, over},
    settings::{Parser, split_cpus},
};
use crate::{
    arguments::Type,
    commands::{
        diff::Limit,
        measure::{MeasureOptions, set_parameter},
    },
    compile::{Builder, CompileCache, Job, file_and_function},
    expect::Expectations,
    targets::{ModelOptions, TargetOptions},
};
use anyhow::Result;
use baremeter_protocol::{
    bad, event::EventList, input::BadInput, name::free_form_label, placement::Given, plan::CacheState,
    program::built_in,
};
use std::{path::Path, sync::Arc};

/// Of one benchmark, over all combinations of its parameters.
const MAX_POINTS: usize = 10_000;
/// A board has a core and caches of its own.
const OF_THE_MODEL: [&str; 5] = [CPU, "prefetch", "l1d", "l2", "l3"];
const OF_QEMU: [&str; 6] = ["no-model", "machine", "dtb", "entry-el", "smp", "qemu-arg"];

/// The values of one parameter.
pub struct Parameter {
    name: String,
    values: Vec<String>,
    /// It comes from the top of the file or from the command line, and is left out where no kernel takes it.
    is_shared: bool,
}

pub struct Benchmark {
    /// `None` for the one that a command line with several cores makes.
    pub name: Option<String>,
    pub kernels: Vec<String>,
    pub options: MeasureOptions,
    /// Each with the word that a log knows it by.
    pub targets: Vec<(String, TargetOptions)>,
    pub expectations: Option<Arc<Expectations>>,
    parameters: Vec<Parameter>,
    limits: Vec<Limit>,
}

fn find<'a>(settings: &'a [Setting], key: &str) -> Option<&'a Setting> {
    settings.iter().find(|setting| setting.key == key)
}

/// The limits of a benchmark with these settings.
pub fn limits(file: &SuiteFile, settings: &[Setting]) -> Result<Vec<Limit>, BadInput> {
    let Some(setting) = find(settings, FAIL_ON) else { return Ok(Vec::new()) };
    setting.values.iter().map(|text| text.parse().map_err(|why| file.at(setting.line, why))).collect()
}

/// The file's settings under those of the command line, less those that its target cannot have.
pub fn under_command_line(given: &[Setting], of_file: &[Setting]) -> Vec<Setting> {
    let mut settings = over(given, of_file);
    let is_on = |key| find(&settings, key).is_some_and(|setting| setting.values != ["false"]);
    let is_hardware = is_on("port") || is_on("kvm");
    let drops_model =
        is_hardware || ["no-model", "machine", "entry-el"].iter().any(|key| find(given, key).is_some());
    settings.retain(|Setting { key, line, .. }| {
        let is_dropped = (drops_model && OF_THE_MODEL.contains(&key.as_str()))
            || (is_hardware && OF_QEMU.contains(&key.as_str()));
        line.is_none() || !is_dropped
    });
    settings
}

/// `base` on each of these cores.
fn targets(base: &TargetOptions, cpus: &[&str]) -> Result<Vec<(String, TargetOptions)>, BadInput> {
    let mut all: Vec<(String, TargetOptions)> = Vec::new();
    let cpus: Vec<Option<&str>> =
        if cpus.is_empty() { vec![None] } else { cpus.iter().copied().map(Some).collect() };
    for cpu in cpus {
        let target = TargetOptions {
            model: ModelOptions { cpu: cpu.map(String::from), ..base.model.clone() },
            ..base.clone()
        };
        let name = match cpu {
            _ if target.is_modelled() => target.model.config()?.profile.name,
            Some(cpu) => cpu.into(),
            None if target.kvm => "kvm".into(),
            None if target.port.port.is_some() => "board".into(),
            None => "qemu".into(),
        };
        let name = free_form_label(&name, "");
        if all.iter().any(|known| known.0 == name) {
            return Err(bad!("two of the cores are called {name}; a core file can have a name of its own"));
        }
        all.push((name, target));
    }
    Ok(all)
}

fn check_kernel(word: &str) -> Result<(), BadInput> {
    match file_and_function(word) {
        Some((path, _)) => crate::compile::Kind::require(path)
            .and(path.metadata().map(drop).map_err(crate::files::cannot_read(path))),
        None => built_in(word).map(drop),
    }
}

impl Benchmark {
    /// What a command line with `--cpu A,B` measures.
    pub fn of_command_line(kernels: Vec<String>, options: MeasureOptions) -> Result<Self, BadInput> {
        let targets =
            targets(&options.target, &split_cpus(options.target.model.cpu.as_deref().unwrap_or_default()))?;
        let expectations =
            options.results.expect.as_deref().map(Expectations::read).transpose()?.map(Arc::new);
        Ok(Self {
            name: None,
            kernels,
            options,
            targets,
            expectations,
            parameters: Vec::new(),
            limits: Vec::new(),
        })
    }

    /// `given` are the settings of the command line. `read_expectations` reads each file once.
    pub fn of_section(
        file: &SuiteFile,
        section: &Section,
        given: &[Setting],
        parser: &mut Parser,
        read_expectations: &mut impl FnMut(&Path) -> Result<Arc<Expectations>, BadInput>,
    ) -> Result<Self, BadInput> {
        let settings = under_command_line(given, &over(&section.settings, &file.defaults));
        let line_of = |key| find(&settings, key).map_or(Some(section.line), |setting| setting.line);
        let values_of = |key| find(&settings, key).map_or(&[][..], |setting| &setting.values);
        let options = parser.options(file, &settings, Some(section.line))?.measure;

        let mut kernels = values_of(KERNEL).to_vec();
        if kernels.is_empty() && ["bench", "bin", "example"].iter().any(|key| find(&settings, key).is_some())
        {
            kernels.push(".".into());
        }
        if kernels.is_empty() == find(&settings, "asm").is_none() {
            return Err(
                file.at(Some(section.line), format_args!("{} needs either a kernel or asm", section.name))
            );
        }
        for word in &kernels {
            check_kernel(word).map_err(|why| file.at(line_of(KERNEL), why))?;
        }
        for setting in settings.iter().filter(|setting| parser.names_inputs(setting)) {
            for path in setting.values.iter().map(Path::new) {
                path.metadata()
                    .map_err(|error| file.at(setting.line, crate::files::cannot_read(path)(error)))?;
            }
        }
        if !options.events.is_empty() {
            options.events.join(",").parse::<EventList>().map_err(|why| file.at(line_of("events"), why))?;
        }

        let mut parameters = Vec::new();
        for setting in settings.iter().filter(|setting| setting.key == PARAMETER) {
            let name = setting.name.clone().unwrap_or_default();
            for value in &setting.values {
                Given::read(value, |text| Type::of(&name).read(text))
                    .map_err(|why| file.at(setting.line, why))?;
            }
            let is_shared = !section.settings.iter().any(|own| own.name == setting.name);
            parameters.push(Parameter { name, values: setting.values.clone(), is_shared });
        }
        if parameters.iter().fold(1usize, |points, own| points.saturating_mul(own.values.len())) > MAX_POINTS
        {
            return Err(file.at(
                line_of(PARAMETER),
                format_args!("a benchmark may have {MAX_POINTS} combinations of parameters"),
            ));
        }

        let cpus: Vec<&str> = values_of(CPU).iter().flat_map(|list| split_cpus(list)).collect();
        Ok(Self {
            name: Some(section.name.clone()),
            kernels,
            targets: targets(&options.target, &cpus).map_err(|why| file.at(line_of(CPU), why))?,
            expectations: options.results.expect.as_deref().map(read_expectations).transpose()?,
            options,
            parameters,
            limits: limits(file, &settings)?,
        })
    }

    /// Builds it. Each kernel has a job for each combination of the parameters.
    pub fn jobs(&self, cache: &CompileCache) -> Result<Vec<Job>> {
        let builder = Builder::new(&self.options.build).sharing(cache.clone());
        let mut jobs = self.options.jobs_from(builder, &self.kernels, CacheState::Cold)?;
        self.options.add_expected_events(&mut jobs, self.expectations.as_deref())?;
        // A limit on an event that was not counted would hold nothing.
        let mut more: Vec<String> = self.limits.iter().flat_map(|limit| limit.subject.events()).collect();
        if let Some((name, expectations)) = self.name.as_ref().zip(self.expectations.as_ref()) {
            more.extend(expectations.events_of(name));
        }
        for job in &mut jobs {
            job.plan.add_events(&more)?;
        }
        for setting in &self.options.parameters {
            set_parameter(&mut jobs, setting)?;
        }
        let mut points = vec![jobs];
        for Parameter { name, values, is_shared } in &self.parameters {
            if *is_shared && !points[0].iter().any(|job| job.plan.takes(name)) {
                continue;
            }
            let mut finer = Vec::new();
            for point in points {
                for (index, value) in values.iter().enumerate() {
                    let mut jobs = point.clone();
                    // A kernel that does not take the parameter is measured once.
                    jobs.retain(|job| index == 0 || job.plan.takes(name));
                    set_parameter(&mut jobs, &format!("{name}={value}"))?;
                    finer.push(jobs);
                }
            }
            points = finer;
        }
        Ok(points.concat())
    }
}
