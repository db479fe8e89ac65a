//! One kernel, set up on one core: how memory and caches are prepared for each call, and the checks
//! around it. Of cores that run together, the first prepares the memory for all.

use super::{failure::Failure, resources::Stage};
use crate::hw::{
    callee::Callee,
    cpu,
    group::{Seat, Stopped},
    kernel_space::{self, KernelSpace},
    keys::Watch,
    shortcut,
    snapshot::{Snapshot, with_snapshot},
    window::{self, Call, Returned, Sweep},
};
use alloc::{format, vec::Vec};
use baremeter_firmware::{
    measure::{caveat::PREFETCHED, label::Label},
    platform::{
        fault::Fault,
        geometry::Cache,
        layout::{self, Span},
    },
    protocol::{
        plan::Plan,
        request::{CacheState, Program},
    },
};

/// Addresses this far apart share a set in any L1, also in one whose shape is hidden from us.
const LARGEST_L1_WAY: u64 = 64 << 10;

/// Which call a sample counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Kernel,
    /// What the kernel's counts are net of.
    Baseline,
    /// The kernel with no warm-up before it.
    FirstCall,
}

/// How the counters are set during a call.
#[derive(Clone, Copy)]
pub struct Counting {
    /// PMCR_EL0.
    pub control: u64,
    /// The counters that a kernel at EL0 may read.
    pub readable: u64,
}

/// What is known of a call besides its counts.
pub struct Called {
    pub returned: Returned,
    /// No other core ran during it.
    pub ran_alone: bool,
    /// It wrote a page that had to be saved first, and the saving was counted too.
    pub saved_a_page: bool,
    /// A key was typed during it, and taking that in was counted too.
    pub took_a_key: bool,
    /// The `Caveat::bit`s of what the model left out.
    pub caveats: u64,
}

pub struct Bench<'a, 'b> {
    pub plan: &'a Plan,
    stage: &'a Stage<'b>,
    /// Its place among the cores that run together, if there are any.
    pub seat: Option<Seat<'a>>,
    kernel: Callee,
    baseline: Callee,
    /// On all but the first core of a group, it only finds that core's thread-local variables.
    constructors: Option<Callee>,
    setup: Option<Callee>,
    /// The lines that we know it to use, and the descriptors that map them. The snapshot finds the rest.
    spans: Vec<Span>,
    /// Without one, Ctrl-C waits for the prompt like any key.
    keys: Option<Watch>,
    /// Every level, then L1 again for the lines that reading this list brought in.
    sweeps: Vec<Sweep>,
    /// The fewest ways of any cache behind L1.
    outer_ways: u64,
    /// On the model, cleaning its own lines is not enough: it overfills a set, has run a PRFM, or takes
    /// turns with other cores by a clock that the harness's own lines would sway.
    needs_sweeps: bool,
    /// The type that the test regions should have.
    attribute: u8,
}

/// Does `work` while no other core of the group does its own.
pub fn in_turn<T>(seat: Option<Seat>, work: impl FnOnce() -> T) -> T {
    match seat {
        Some(seat) => seat.in_turn(work),
        None => work(),
    }
}

/// A prefetcher runs on past a stream's last line, as far as the end of its page.
fn reach_end_of_page(span: &mut Span) {
    if span.stride < layout::PAGE && span.count > 0 {
        let last = span.start + (span.count - 1) * span.stride;
        *span = Span::covering(span.start..(last + 1).next_multiple_of(layout::PAGE));
    }
}

/// The most lines that the spans may put in one set of a cache.
fn most_in_one_set(spans: &[Span], cache: Cache) -> u64 {
    let way = cache.way_size();
    spans.iter().map(|span| (span.count * span.stride.min(way)).div_ceil(way)).sum()
}

impl<'a, 'b> Bench<'a, 'b> {
    pub fn new(
        plan: &'a Plan,
        stage: &'a Stage<'b>,
        caches: &[Cache],
        keys: Option<Watch>,
        seat: Option<Seat<'a>>,
    ) -> Result<Self, Failure> {
        cpu::restore_translation();
        let mut memory = stage.memory.lock();
        let (request, space) = (&plan.request, &mut *memory.space);
        let attribute =
            space.set_region_type(request.memory, plan.ring.as_ref().is_some_and(|ring| !ring.in_pages));
        let (rank, ranks) = seat.map_or((0, 1), |seat| (seat.rank, seat.ranks()));
        let to_sweep = match caches {
            // A ring is measured once its laps have pushed out all else, so it needs no cache emptied.
            _ if plan.ring.is_some() => &[],
            // The model's cores have one L3, and the last of a group cleans last.
            [_, _, _] if stage.is_modelled && rank + 1 < ranks => &caches[..2],
            _ => caches,
        };
        let mut arguments = request.arguments(caches.first().map_or(LARGEST_L1_WAY, |l1| l1.way_size()));
        if let Program::BuiltIn(_) = request.program {
            (arguments[3], arguments[4]) = (rank as u64, ranks as u64);
        }
        let given = |offset, arguments| {
            let callee = Callee::uploaded(stage.trust, space, offset, arguments);
            callee.ok_or_else(|| Failure::Other(format!("the upload has no instruction at offset {offset}")))
        };
        let uploaded = |offset| given(offset, arguments);
        let (kernel, baseline, mut spans) = match request.program {
            _ if let Some(ring) = &plan.ring => (Callee::ring(ring), Callee::empty(), Vec::new()),
            Program::BuiltIn(kernel) => {
                let leaves =
                    || Failure::Other(format!("{} would leave its region on this core", kernel.name));
                let (callee, footprint) = Callee::built_in(kernel.name, arguments).ok_or_else(leaves)?;
                (callee, Callee::empty(), footprint)
            }
            Program::Uploaded { entry, baseline, .. } => (uploaded(entry)?, uploaded(baseline)?, Vec::new()),
        };
        let constructors =
            plan.constructors.map(|offset| given(offset, arguments.map(|_| rank as u64))).transpose()?;
        let setup = plan.setup.as_ref().filter(|_| rank == 0).map(|setup| uploaded(setup.1)).transpose()?;
        spans.iter_mut().for_each(reach_end_of_page);
        let overfills_a_set = caches.iter().skip(1).any(|&cache| most_in_one_set(&spans, cache) > cache.ways);
        spans.extend(Callee::common_lines(seat.map(|seat| seat.rank)));
        let pages = spans
            .iter()
            .flat_map(|span| span.addresses().step_by((layout::PAGE / span.stride).max(1) as usize));
        let mut tables = Vec::new();
        pages
            .flat_map(|page| space.descriptors(page))
            .for_each(|descriptor| layout::add_line(&mut tables, descriptor));
        spans.extend(tables);
        let levels = to_sweep.iter().enumerate();
        let sweeps =
            levels.clone().chain(levels.take(1)).map(|(level, &cache)| Sweep::new(level, cache)).collect();
        let outer_ways = caches.iter().skip(1).map(|cache| cache.ways).min().unwrap_or(0);
        Ok(Self {
            plan,
            stage,
            seat,
            kernel,
            baseline,
            constructors,
            setup,
            spans,
            keys,
            sweeps,
            outer_ways,
            needs_sweeps: (overfills_a_set || seat.is_some()) && stage.is_modelled,
            attribute,
        })
    }

    pub fn is_uploaded(&self) -> bool {
        self.stage.memory.lock().snapshot.is_some()
    }

    /// It runs by itself, or is the first of its group.
    pub fn is_first(&self) -> bool {
        self.seat.is_none_or(|seat| seat.rank == 0)
    }

    fn snapshot<T>(&self, work: impl FnOnce(&mut Snapshot, &mut KernelSpace) -> T) -> Option<T> {
        with_snapshot(&self.stage.memory, work)
    }

    /// What is done to the snapshot once for a whole group.
    fn snapshot_once(&self, work: impl FnOnce(&mut Snapshot, &mut KernelSpace)) {
        self.is_first().then(|| self.snapshot(work));
    }

    /// Waits for the rest of its group, and returns whether any of them has said `yes`.
    fn agree(&self, yes: bool) -> Result<bool, Stopped> {
        self.seat.map_or(Ok(yes), |seat| seat.agree(yes))
    }

    fn wait_for_others(&self) -> Result<(), Stopped> {
        self.agree(false).map(drop)
    }

    /// Whether each sample has started from the same memory.
    pub fn restores_memory(&self) -> bool {
        self.snapshot(|snapshot, _| snapshot.is_incomplete) != Some(true)
    }

    /// Lets the kernel write where it likes, at the price of [`Self::restores_memory`].
    pub fn stop_restoring(&mut self) {
        self.snapshot_once(Snapshot::give_up);
    }

    /// Fills in the kernel's data, with no cache holding what ran before.
    pub fn prepare(&mut self) -> Result<(), Failure> {
        let memory = &self.stage.memory;
        match self.plan.request.program {
            _ if let Some(ring) = &self.plan.ring => memory.lock().space.link(ring),
            Program::BuiltIn(kernel) => {
                self.flush(&self.sweeps);
                let parameter = self.plan.request.arguments(0)[1];
                kernel.prepare.inspect(|prepare| prepare(parameter, memory.lock().space.big_region()));
            }
            Program::Uploaded { .. } => memory.lock().space.install_data(),
        }
        let is_follower = !self.is_first();
        let once = self.constructors.take_if(|_| is_follower);
        once.map_or(Ok(()), |callee| self.enter(Call::plain(callee)).map(drop))
    }

    /// Runs an uploaded kernel as a sample would, to learn which pages it uses. Returns whether it
    /// reached its end. If it did not, a real sample shows whether that was the kernel's own fault.
    pub fn rehearse(&mut self, counting: Counting) -> Result<bool, Failure> {
        self.snapshot_once(Snapshot::begin_rehearsal);
        shortcut::set_rehearsing(true);
        let ending = self.run_first(self.call_for(Subject::Kernel, counting)).and_then(|call| {
            self.wait_for_others()?;
            self.enter(call)
        });
        shortcut::set_rehearsing(false);
        let reached_its_end = match ending {
            // The rest of a group must be stopped, and that is for good.
            Err(stop) if self.seat.is_some() => return Err(stop),
            _ => ending.is_ok(),
        };
        self.needs_sweeps |= self.take_caveats() & PREFETCHED != 0;
        self.snapshot_once(|snapshot, space| snapshot.end_rehearsal(space, reached_its_end));
        self.wait_for_others()?;
        // The page tables have been written all over.
        in_turn(self.seat, || self.flush(&self.sweeps));
        match ending {
            Err(stop) if self.keys.as_ref().is_some_and(|keys| keys.is_cancelled) => Err(stop),
            _ => Ok(reached_its_end),
        }
    }

    fn flush(&self, sweeps: &[Sweep]) {
        let call = Call { spans: &self.spans, sweeps, ..Call::plain(Callee::empty()) };
        assert!(window::call(call, &self.stage.memory, None).is_ok(), "the empty kernel cannot fault");
    }

    /// Cleans an uploaded kernel's memory by address, and says how many of the sweeps must follow.
    fn clean(&self) -> usize {
        let (is_modelled, l1_only) = (self.stage.is_modelled, self.sweeps.len().min(1));
        // A built-in's footprint is among the spans.
        let Some(pages) = self.snapshot(|snapshot, space| snapshot.pages(space)) else {
            return if self.needs_sweeps { self.sweeps.len() } else { l1_only };
        };
        // On silicon, sweeps also drop what a prefetch brought from pages that the kernel never reads.
        // On the model each instruction traps, so we choose. Sweeps reach every cache there, and they
        // are needed once the kernel can fill a set, since the harness's lines would then sway evictions.
        let is_small = pages.is_some_and(|pages| pages <= self.outer_ways) && !self.needs_sweeps;
        if is_small || !is_modelled {
            self.snapshot_once(|snapshot, space| snapshot.clean(space));
        }
        if is_small && is_modelled { l1_only } else { self.sweeps.len() }
    }

    fn call_for(&self, subject: Subject, Counting { control, readable }: Counting) -> Call<'a> {
        let is_warm = self.plan.request.cache == CacheState::Warm && subject != Subject::FirstCall;
        Call {
            // A warm sample's set-up runs inside the window, after the cleaning.
            setup: self.setup.filter(|_| is_warm),
            warmups: if is_warm { self.plan.warmup } else { 0 },
            el: self.plan.request.el,
            is_baseline: subject == Subject::Baseline,
            control,
            readable,
            seat: self.seat,
            ..Call::plain(if subject == Subject::Baseline { self.baseline } else { self.kernel })
        }
    }

    /// Runs what comes before the cleaning: the constructors, and a cold sample's set-up.
    fn run_first(&mut self, call: Call<'a>) -> Result<Call<'a>, Failure> {
        for callee in self.constructors.into_iter().chain(self.setup.filter(|_| call.setup.is_none())) {
            self.enter(Call { el: call.el, readable: call.readable, ..Call::plain(callee) })?;
        }
        Ok(call)
    }

    fn enter(&mut self, call: Call) -> Result<Returned, Failure> {
        window::call(call, &self.stage.memory, self.keys.as_mut()).map_err(|fault| self.blame(fault))
    }

    /// Takes one sample, from the same memory and the same caches as every other.
    pub fn call(&mut self, subject: Subject, counting: Counting) -> Result<Called, Failure> {
        self.snapshot_once(Snapshot::restore);
        let call = self.run_first(self.call_for(subject, counting))?;
        self.check_memory_type()?;
        let sweeps = self.clean();
        self.wait_for_others()?;
        let (faults, interrupts) = (self.faults(), self.interrupts());
        self.take_caveats();
        let call = Call { spans: &self.spans, sweeps: &self.sweeps[..sweeps], ..call };
        let (returned, ran_alone) =
            cpu::watch_other_cores(|| window::call(call, &self.stage.memory, self.keys.as_mut()));
        let (caveats, returned) = (self.take_caveats(), returned.map_err(|fault| self.blame(fault))?);
        self.check_memory_type()?;
        // What disturbs one core of a group disturbs them all.
        let saved_a_page = self.agree(self.faults() != faults)?;
        let took_a_key = self.agree(self.interrupts() != interrupts)?;
        Ok(Called { returned, ran_alone, saved_a_page, took_a_key, caveats })
    }

    /// Does `work`, which takes a sample, so that the model can say where its events came from.
    pub fn labelled<T>(&mut self, label: Option<Label>, work: impl FnOnce(&mut Self) -> T) -> T {
        let model = self.stage.model.filter(|_| label.is_some());
        model.inspect(|model| cpu::label_sample(model, label));
        let result = work(self);
        model.inspect(|model| cpu::label_sample(model, None));
        result
    }

    fn take_caveats(&self) -> u64 {
        self.stage.model.map_or(0, cpu::take_caveats)
    }

    fn interrupts(&self) -> u32 {
        self.keys.as_ref().map_or(0, |keys| keys.interrupts)
    }

    fn faults(&self) -> u64 {
        self.snapshot(|snapshot, _| snapshot.faults).unwrap_or(0)
    }

    fn blame(&self, fault: Fault) -> Failure {
        let name = self.plan.request.program.name();
        let offset = fault.pc().checked_sub(self.kernel.entry());
        let place = match offset.filter(|_| fault.pc() < layout::STACK.start) {
            Some(offset) => format!("{name}+{offset:#x}"),
            None => name.into(),
        };
        Failure::Fault { fault, place }
    }

    /// With the MMU off or the wrong type nothing is cached, and 0 refills would look like a result.
    fn check_memory_type(&self) -> Result<(), Failure> {
        let wrong =
            layout::regions().find(|region| cpu::memory_attribute(region.start) != Some(self.attribute));
        wrong.map_or(Ok(()), |region| {
            let (start, wanted) = (region.start, self.plan.request.memory);
            Err(Failure::Other(format!("{start:#x} is not {wanted} Normal memory, by PAR_EL1 and SCTLR_EL1")))
        })
    }
}

impl Drop for Bench<'_, '_> {
    /// Leaves no dirty line for another core, or another memory type, to meet.
    fn drop(&mut self) {
        cpu::restore_translation();
        kernel_space::enter();
        self.snapshot(Snapshot::stop_protecting);
        self.flush(&self.sweeps[..self.clean()]);
    }
}
