//! The prompt: reads lines, and sends each command where it belongs.

use super::{
    files::Files, log::Log, reply, resources::Resources, system::System, together, uploads::Uploads,
};
use crate::hw::{callee::Callee, cpu, exit, keys, uart};
use alloc::{format, string::String, vec::Vec};
use baremeter_firmware::measure::task::Task;
use baremeter_kernels::CATALOGUE;
use baremeter_protocol::process::REPORT_PIECE;
use baremeter_protocol::transfer::{PIECE, encode};
use baremeter_protocol::{
    again::LastRun,
    bad,
    command::{Command, ERROR, HELP, PROMPT},
    editor::Editor,
    failure::Failure,
    input::BadInput,
    link::{self, Ending, SealReader},
    plan::{MemoryType, Plan, TOGETHER},
    wire::Record,
};

/// Polls of the UART after each byte before the core starts to nap between them.
const BUSY_POLLS: u32 = 2000;

pub struct Shell {
    system: System,
    files: Files,
    uploads: Uploads,
    /// The log that `begin` opened.
    log: Option<Log>,
    last_run: LastRun,
}

impl Shell {
    pub fn new(system: System) -> Self {
        Self {
            files: Files::new(&system),
            system,
            uploads: Uploads::default(),
            log: None,
            last_run: LastRun::default(),
        }
    }

    pub fn serve(mut self, run_suite: bool) -> ! {
        if run_suite {
            let first = self.system.online().map(|core| core.record.number).next().unwrap_or(0);
            self.obey(Ok(format!("run core={first}")), None);
        }
        say!("Counts come from: {}. Type help for the commands.", self.system.source());
        let mut editor = Editor::default();
        let mut seal = SealReader::default();
        loop {
            uart::send(PROMPT.as_bytes());
            let line = loop {
                let byte = self.next_byte();
                if seal.take(byte) {
                    uart::send(&[byte]);
                } else if let Some(line) = editor.feed(byte, uart::send) {
                    break line;
                }
            };
            self.obey(line, seal.finish());
        }
    }

    fn next_byte(&mut self) -> u8 {
        let mut byte = (0..BUSY_POLLS).find_map(|_| keys::next());
        loop {
            match byte {
                Some(byte) => return byte,
                None => self.system.dispatcher.idle(),
            }
            byte = keys::next();
        }
    }

    fn obey(&mut self, line: Result<String, BadInput>, seal: Option<Vec<u8>>) {
        reply::begin(seal.as_deref());
        if seal.is_some_and(|seal| !line.as_ref().is_ok_and(|line| link::seal(line).as_bytes() == seal)) {
            return reply::end(Ending::Garbled);
        }
        match line.and_then(|line| self.execute_line(line)) {
            Ok(()) => reply::end(Ending::Done),
            Err(error) => {
                say!("{ERROR}{error}");
                reply::end(Ending::Refused);
            }
        }
    }

    fn execute_line(&mut self, line: String) -> Result<(), BadInput> {
        let line = self.last_run.expand(line)?;
        self.last_run.note(&line);
        self.execute(line.parse()?)
    }

    fn execute(&mut self, command: Command) -> Result<(), BadInput> {
        let Self { system, files, uploads, .. } = self;
        match command {
            Command::Nothing => {}
            Command::Help => print_help(),
            Command::Ls(path) => {
                for name in files.tree.list(&path)? {
                    say!("{name}");
                }
            }
            Command::Cat(path) => files.read(system, &path)?,
            Command::Echo { text, file: None } => say!("{text}"),
            Command::Echo { text, file: Some(path) } => files.write(system, &path, &text)?,
            Command::Bind { source, directory } => files.tree.bind(&source, &directory)?,
            Command::Window { counter, open } => files.set_window(system, &counter, open)?,
            Command::Rdpmc(counter) => files.user_read(system, &counter)?,
            Command::Exec(plan) => self.exec(&plan)?,
            Command::Suite(options) => self.run(&Plan::suite(&options)?)?,
            Command::Run(plan) => self.run(&[*plan])?,
            Command::List => {
                for kernel in CATALOGUE {
                    let parameters: String = kernel
                        .parameters
                        .iter()
                        .map(|own| format!("{}={} ", own.name, own.default))
                        .collect();
                    say!("{:16}{parameters:12}{}", kernel.name, kernel.about);
                }
            }
            Command::Events(core) => {
                system.identity(core)?;
                self.logged(|log, system| {
                    if let Ok(core) = system.identity(core) {
                        log.write_offers(core);
                    }
                });
            }
            Command::Doctor => {
                system.measure_clocks();
                self.logged(|log, system| {
                    for core in system.online() {
                        log.write_checks(core);
                    }
                });
            }
            Command::Begin => self.log = Some(Log::begin(system)),
            Command::End => self.log.take().ok_or_else(|| bad!("end needs a begin before it"))?.end(),
            Command::Built(recipe) => self
                .log
                .as_mut()
                .ok_or_else(|| bad!("built needs a begin before it"))?
                .write(Record::Built(recipe)),
            Command::Reserve(header) => uploads.reserve(&mut system.resources.space, header)?,
            Command::Piece { offset, text } => uploads.piece(&mut system.resources.space, offset, &text)?,
            Command::Stream => uploads.stream(&mut system.resources.space, system.dispatcher.clock)?,
            Command::Fetch { offset } => uploads.fetch(&mut system.resources.space, offset)?,
            Command::Report { offset } => print_report(&mut system.resources, offset),
            Command::Version => say!("baremeter {} link {}", env!("CARGO_PKG_VERSION"), link::VERSION),
            Command::Reboot => system.psci.reset().map_err(|error| bad!("cannot reboot: {error}"))?,
            Command::Exit => {
                exit::leave_emulator(0);
                system.psci.power_off().map_err(|error| bad!("cannot power off: {error}"))?;
            }
        }
        Ok(())
    }

    /// Writes into the open log, or into one of its own.
    fn logged(&mut self, write: impl FnOnce(&mut Log, &mut System)) {
        match &mut self.log {
            Some(log) => write(log, &mut self.system),
            None => {
                let mut log = Log::begin(&self.system);
                write(&mut log, &mut self.system);
                log.end();
            }
        }
    }

    /// Refuses a plan that calls code which has not been uploaded.
    fn check_upload(&self, plan: &Plan) -> Result<(), BadInput> {
        let resources = &self.system.resources;
        if plan.kernel.program.is_linux() {
            self.uploads.ensure_whole()?;
        }
        for offset in plan.offsets() {
            self.uploads.ensure_whole()?;
            if Callee::uploaded(resources.trust, &resources.space, offset, Default::default()).is_none() {
                return Err(bad!("the upload has no instruction at offset {offset}"));
            }
        }
        Ok(())
    }

    fn check_memory_type(&self, plan: &Plan) -> Result<(), BadInput> {
        if plan.memory == MemoryType::NonCacheable
            && self.system.resources.is_under_kvm
            && cpu::has_forced_write_back()
        {
            return Err(bad!(
                "on a core with FEAT_S2FWB, KVM caches all of a guest's RAM, so none can be noncacheable"
            ));
        }
        Ok(())
    }

    fn exec(&mut self, plan: &Plan) -> Result<(), BadInput> {
        self.check_upload(plan)?;
        self.check_memory_type(plan)?;
        if plan.is_together {
            return Err(bad!("exec takes one core at a time; `{TOGETHER}` is for run"));
        }
        let system = &mut self.system;
        let cores = system.select(&plan.cores)?;
        for (rank, &core) in cores.iter().enumerate() {
            let plan = plan.for_rank(rank, cores.len())?;
            let notes = system.dispatcher.on(core, |state| state.exec(&plan, &mut system.resources));
            for note in notes.map_err(|failure| bad!("{failure}"))?.iter() {
                say!("note: {note}");
            }
        }
        Ok(())
    }

    fn run(&mut self, plans: &[Plan]) -> Result<(), BadInput> {
        // Everything that can be refused is, before the first record.
        let mut steps = Vec::new();
        for plan in plans {
            self.check_upload(plan)?;
            self.check_memory_type(plan)?;
            let cores = self.system.select(&plan.cores)?;
            if steps.is_empty() {
                self.system.try_counters(&cores); // The plans of one command have the same cores.
            }
            for rank in 0..cores.len() {
                task(&self.system, plan, &cores, rank)?;
            }
            steps.push((plan, cores));
        }
        self.logged(|log, system| {
            for (plan, cores) in &steps {
                if let Err(failure) = carry_out(log, system, plan, cores) {
                    log.write(Record::Failure(failure));
                    break;
                }
            }
        });
        Ok(())
    }
}

/// What one of these cores has to do for the plan.
fn task(system: &System, plan: &Plan, cores: &[usize], rank: usize) -> Result<Task, BadInput> {
    Task::new(plan, rank, cores, &system.identity(cores[rank])?.support, system.source())
}

/// Measures and logs a plan whose tasks have been checked.
fn carry_out(log: &mut Log, system: &mut System, plan: &Plan, cores: &[usize]) -> Result<(), Failure> {
    let checked = |system: &System, rank| task(system, plan, cores, rank).expect("it has been checked");
    if plan.is_together {
        let mut tasks: Vec<Task> = (0..cores.len()).map(|rank| checked(system, rank)).collect();
        let outcomes = together::measure(system, cores, &mut tasks)?;
        for (task, outcome) in tasks.iter().zip(outcomes) {
            log.write_result(task, cores, outcome);
        }
        return Ok(());
    }
    for (rank, &core) in cores.iter().enumerate() {
        reply::heartbeat();
        let task = checked(system, rank);
        let support = &system.cores[core].as_ref().expect("it has been selected").support;
        if plan.kernel.program.is_linux() {
            let Resources { space, report, .. } = &mut system.resources;
            let parts =
                system.dispatcher.on(core, |state| state.measure_program(&task, space, support, report));
            for part in parts.map_err(|failure| failure.record(None))? {
                log.write_part_of_program(&task, part, support);
            }
            continue;
        }
        let shared = system.resources.share([&task.plan]);
        let samples = system.dispatcher.on(core, |state| state.measure(&task, &shared, support, None));
        let samples = samples.map_err(|failure| failure.record(None))?;
        log.write_result(&task, &[], task.outcome(samples, support));
    }
    Ok(())
}

/// One reply's worth of the report and the output. It is empty behind their end.
fn print_report(resources: &mut Resources, offset: u64) {
    let report = resources.report.encode();
    let [standard_output, standard_error] = resources.space.output();
    let mut to_skip = offset as usize;
    let mut room = REPORT_PIECE;
    for bytes in [&report[..], standard_output, standard_error] {
        let rest = bytes.get(to_skip..).unwrap_or_default();
        to_skip = to_skip.saturating_sub(bytes.len());
        let sent = &rest[..rest.len().min(room)];
        room -= sent.len();
        for line in sent.chunks(PIECE) {
            say!("{}", encode(line));
        }
    }
}

fn print_help() {
    for (usage, about) in HELP {
        for (usage, line) in [*usage].into_iter().chain(core::iter::repeat("")).zip(about.lines()) {
            say!("{usage:30}{line}");
        }
    }
}
