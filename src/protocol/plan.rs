//! A whole measurement: a [`Request`], and what has been added to it since its fields were fixed.

use super::{
    input::{BadInput, assignment, first_word, number},
    placement::{ByRank, CoreList, Given, joined},
    request::{self, CacheState, Cores, El, Program, Request},
    ring::Ring,
};
use crate::kernels::{Kernel, ring};
use alloc::{format, string::String, vec::Vec};
use baremeter_pmu::{
    cpu::Midr,
    driver::Levels,
    event::{EventKey, EventList},
};
use core::{fmt, str::FromStr};

/// The most uncounted calls before a warm sample.
pub const MAX_WARMUP: u16 = 10_000;
/// The one word of a plan that has no value.
pub const TOGETHER: &str = "together";
/// Stands before each partner.
const AND: &str = " + ";

#[derive(Clone)]
#[non_exhaustive]
pub struct Plan {
    pub request: Request,
    /// The events that the request cannot hold, each with its place in [`Self::events`].
    pub named: Vec<(usize, &'static str)>,
    /// Sets of events that must share a pass.
    pub sets: Vec<Vec<EventKey>>,
    /// Where in the upload the function is that runs its constructors.
    pub constructors: Option<u32>,
    /// The name and the place of the function that is called before each call of the kernel.
    pub setup: Option<(String, u32)>,
    /// For a snippet, where the function is that has no copy of it.
    pub bare: Option<u32>,
    /// Its code has an instruction that reads the timer or a random number.
    pub has_clock: bool,
    /// Uncounted calls before a warm sample.
    pub warmup: u16,
    /// What the kernel follows, if it is [`ring::KERNEL`].
    pub ring: Option<Ring>,
    /// The cores, if the request cannot name them.
    core_list: Option<Vec<usize>>,
    /// They run at once.
    pub is_together: bool,
    /// The parameters that are not known until the cores are.
    pub by_rank: Vec<(&'static str, ByRank)>,
    /// What the cores after the first run, if each has its own kernel. Only their programs and parameters count.
    pub partners: Vec<Plan>,
}

impl From<Request> for Plan {
    fn from(request: Request) -> Self {
        Self {
            request,
            named: Vec::new(),
            sets: Vec::new(),
            constructors: None,
            setup: None,
            bare: None,
            has_clock: false,
            warmup: 1,
            ring: None,
            core_list: None,
            is_together: false,
            by_rank: Vec::new(),
            partners: Vec::new(),
        }
    }
}

/// Reads a number of warm-up calls.
pub fn warmup(text: &str) -> Result<u16, BadInput> {
    match number::<u64>(text)? {
        calls if calls <= MAX_WARMUP.into() => Ok(calls as u16),
        calls => Err(bad!("warmup is from 0 to {MAX_WARMUP}, not {calls}")),
    }
}

impl Plan {
    /// Arm's L1D suite, with these `NAME=VALUE` words.
    pub fn suite(words: &str) -> Result<Vec<Self>, BadInput> {
        Kernel::suite()
            .map(|kernel| Self::from(Request::new(Program::BuiltIn(kernel))).with_words(words))
            .collect()
    }

    /// Laps of a ring, warm.
    pub fn of_ring(ring: Ring) -> Self {
        let request = Request::new(Program::BuiltIn(&ring::KERNEL));
        let request = Request { parameters: ring.parameters(), cache: CacheState::Warm, ..request };
        Self { ring: Some(ring), ..request.into() }
    }

    /// Takes the events, and the level: the one that was `chosen`, or that `:u` or `:k` asks for.
    pub fn select(&mut self, list: Option<EventList>, chosen: Option<El>) -> Result<(), BadInput> {
        let asked = list.as_ref().and_then(|list| list.levels);
        let asked = asked.map(|levels| if levels == Levels::USER { (El::User, 'u') } else { (El::Os, 'k') });
        self.request.el = match (chosen, asked) {
            (Some(chosen), Some((el, modifier))) if chosen != el => {
                return Err(bad!(":{modifier} counts at EL{el}, but the kernel is to run at EL{chosen}"));
            }
            _ => chosen.or(asked.map(|asked| asked.0)).unwrap_or(self.request.el),
        };
        if let Some(list) = list {
            (self.request.events, self.named, self.sets) = (Vec::new(), Vec::new(), list.together);
            for (place, key) in list.events.into_iter().enumerate() {
                match key {
                    EventKey::Number(event) => self.request.events.push(event),
                    EventKey::Name(name) => self.named.push((place, name)),
                }
            }
        }
        Ok(())
    }

    /// All of its events, in the order in which they were asked for.
    pub fn events(&self) -> Vec<EventKey> {
        let mut keys: Vec<EventKey> = self.request.events.iter().map(|&event| event.into()).collect();
        self.named.iter().for_each(|&(place, name)| keys.insert(place.min(keys.len()), EventKey::Name(name)));
        keys
    }

    /// The same on one core, with `@topdown` as that core has it.
    pub fn events_on(&self, core: Midr) -> Vec<EventKey> {
        let mut keys = Vec::new();
        for key in self.events().into_iter().flat_map(|key| key.expand(core)) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }

    pub fn cores(&self) -> CoreList {
        self.core_list.clone().map_or(self.request.cores.into(), CoreList::These)
    }

    pub fn set_cores(&mut self, cores: CoreList) {
        (self.request.cores, self.core_list) = match cores {
            CoreList::These(list) if list.len() == 1 => (Cores::One(list[0]), None),
            CoreList::These(list) => (Cores::All, Some(list)),
            CoreList::All => (Cores::All, None),
        };
    }

    /// Itself, and its partners.
    pub fn members(&self) -> impl Iterator<Item = &Self> + Clone {
        [self].into_iter().chain(&self.partners)
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> + Clone {
        self.members().map(|member| &member.request.program)
    }

    pub fn has_upload(&self) -> bool {
        self.programs().any(|program| matches!(program, Program::Uploaded { .. }))
    }

    pub fn takes(&self, parameter: &str) -> bool {
        self.programs().any(|program| program.parameter(parameter).is_some())
    }

    /// Gives a parameter to each of its kernels that takes it.
    pub fn set_parameter(&mut self, name: &str, value: Given) -> Result<(), BadInput> {
        if let Some(name) = self.request.program.parameter(name) {
            self.by_rank.retain(|old| old.0 != name);
            match value {
                Given::Number(number) => self.request.set_parameter(name, number)?,
                Given::ByRank(by_rank) => self.by_rank.push((name, by_rank)),
            }
        }
        self.partners.iter_mut().try_for_each(|partner| partner.set_parameter(name, value))
    }

    /// What one of so many cores runs.
    pub fn for_rank(&self, rank: usize, ranks: usize) -> Result<Self, BadInput> {
        let own = self.members().nth(rank).unwrap_or(self);
        let (program, parameters) = (own.request.program.clone(), own.request.parameters.clone());
        let mut request = Request { program, parameters, ..self.request.clone() };
        for &(name, by_rank) in &own.by_rank {
            request.set_parameter(name, if by_rank == ByRank::Rank { rank } else { ranks } as u64)?;
        }
        Ok(Self { request, by_rank: Vec::new(), partners: Vec::new(), ..self.clone() })
    }

    /// The places in the upload that it calls.
    pub fn offsets(&self) -> impl Iterator<Item = u32> {
        let own = self.programs().filter_map(|program| match *program {
            Program::Uploaded { entry, baseline, .. } => Some([entry, baseline]),
            Program::BuiltIn(_) => None,
        });
        own.flatten()
            .chain(self.constructors)
            .chain(self.bare)
            .chain(self.setup.as_ref().map(|setup| setup.1))
    }

    fn with_words(mut self, words: &str) -> Result<Self, BadInput> {
        let is_uploaded = self.has_upload();
        let (mut list, mut el) = (None, None);
        for word in words.split_ascii_whitespace() {
            if word == TOGETHER {
                self.is_together = true;
                continue;
            }
            match assignment(word)? {
                ("events", value) => list = Some(value.parse()?),
                ("el", value) => el = Some(value.parse()?),
                ("core", value) => self.set_cores(value.parse()?),
                ("warmup", value) => self.warmup = warmup(value)?,
                ("constructors", value) if is_uploaded => self.constructors = Some(number(value)?),
                ("bare", value) if is_uploaded => self.bare = Some(number(value)?),
                ("clock", value) if is_uploaded => self.has_clock = number::<u8>(value)? != 0,
                ("setup", value) if is_uploaded => {
                    let (name, offset) =
                        value.split_once('@').ok_or_else(|| bad!("expected setup=NAME@OFFSET"))?;
                    self.setup = Some((request::name(name)?, number(offset)?));
                }
                (name, _) if self.request.program.parameter(name).is_some() => self.read_parameter(word)?,
                _ => self.request.set_words(word)?,
            }
        }
        self.select(list, el)?;
        match self.partners.is_empty() || self.is_together {
            true => Ok(self),
            false => Err(bad!("kernels that are joined by + need the word {TOGETHER}")),
        }
    }

    /// Takes `NAME=VALUE` for its own kernel, and not for its partners.
    fn read_parameter(&mut self, word: &str) -> Result<(), BadInput> {
        let ((name, value), partners) = (assignment(word)?, core::mem::take(&mut self.partners));
        if !self.takes(name) {
            return Err(BadInput::unknown(
                "parameter",
                name,
                self.request.program.parameter_names().iter().copied(),
            ));
        }
        self.set_parameter(name, value.parse()?)?;
        self.partners = partners;
        Ok(())
    }

    fn read_partner(text: &str) -> Result<Self, BadInput> {
        let (program, words) = first_word(text);
        let mut partner = Self::from(Request::new(Program::parse(program)?));
        words.split_ascii_whitespace().try_for_each(|word| partner.read_parameter(word))?;
        Ok(partner)
    }

    /// Its program with its parameters, and the rest of its request.
    fn request_words(&self) -> (String, String) {
        let text = format!("{}", Request { events: Vec::new(), ..self.request.clone() });
        let (kernel, options) = text.split_at(text.find(" core=").expect("a request names its core"));
        let by_rank: String = self.by_rank.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        let options = match &self.core_list {
            Some(list) => options.replacen("core=all", &format!("core={}", joined(list)), 1),
            None => options.into(),
        };
        (format!("{kernel}{by_rank}"), options)
    }

    fn write_events(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut separator = " events=";
        let mut write = |open: &str, key: &EventKey, close: &str| {
            let separator = core::mem::replace(&mut separator, ",");
            match key {
                EventKey::Number(event) => write!(f, "{separator}{open}r{:x}{close}", event.0),
                EventKey::Name(name) => write!(f, "{separator}{open}{name}{close}"),
            }
        };
        for event in &self.events() {
            write("", event, "")?;
        }
        // The sets repeat their events, so that the list above keeps its order.
        for set in &self.sets {
            for (index, event) in set.iter().enumerate() {
                write(
                    if index == 0 { "{" } else { "" },
                    event,
                    if index + 1 == set.len() { "}" } else { "" },
                )?;
            }
        }
        Ok(())
    }
}

impl FromStr for Plan {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let mut parts = text.split(AND);
        let (program, words) = first_word(parts.next().unwrap_or_default());
        let partners: Vec<_> = parts.map(Self::read_partner).collect::<Result<_, _>>()?;
        if program != ring::KERNEL.name || !partners.is_empty() {
            return Self { partners, ..program.parse::<Request>()?.into() }.with_words(words);
        }
        let (ring, words) = Ring::parse(words)?;
        match Self::of_ring(ring).with_words(&words)? {
            plan if plan.request.cache == CacheState::Cold => Err(bad!("a ring is always warm")),
            plan => Ok(plan),
        }
    }
}

/// With nothing added to the request, this is just the request, which every firmware reads.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (kernel, options) = self.request_words();
        write!(f, "{kernel}{options}")?;
        self.is_together.then(|| write!(f, " {TOGETHER}")).transpose()?;
        let ordered = self.ring.iter().filter(|ring| !ring.order.is_empty());
        ordered.map(Ring::order_digits).try_for_each(|digits| write!(f, " order={digits}"))?;
        self.constructors.iter().try_for_each(|offset| write!(f, " constructors={offset}"))?;
        self.setup.iter().try_for_each(|(name, offset)| write!(f, " setup={name}@{offset}"))?;
        if let Some(offset) = self.bare {
            write!(f, " bare={offset}")?;
        }
        if self.has_clock {
            f.write_str(" clock=1")?;
        }
        if self.warmup != 1 {
            write!(f, " warmup={}", self.warmup)?;
        }
        self.write_events(f)?;
        self.partners.iter().try_for_each(|partner| write!(f, "{AND}{}", partner.request_words().0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_pmu::event::Event;

    #[test]
    fn a_plan_reads_back_with_its_sets_and_its_events_in_order() {
        let plan: Plan =
            "f@64 x0=8 setup=g@128 warmup=3 constructors=4 events=r1,{r4,r2}:u,r3".parse().unwrap();
        let again: Plan = plan.to_string().parse().unwrap();
        assert_eq!((&again.request.events[..], again.request.el), (&[1, 4, 2, 3].map(Event)[..], El::User));
        assert_eq!(again.sets, [[4, 2].map(|number| EventKey::from(Event(number)))]);
        assert_eq!((again.offsets().collect::<Vec<_>>(), again.warmup), (vec![64, 0, 4, 128], 3));
        assert_eq!(again.request.arguments(0).general[0], 8);
    }

    #[test]
    fn a_plain_plan_is_written_as_its_request() {
        let plan: Plan = "stores lines=3 repeat=2".parse().unwrap();
        assert_eq!(plan.to_string(), plan.request.to_string());
    }

    #[test]
    fn each_rank_gets_its_own_kernel_and_parameters_and_the_first_ones_options() {
        let plan: Plan = "f@64 x1=rank x2=ranks core=3,1 together el=0 + g@128 x1=7 x3=rank".parse().unwrap();
        let again: Plan = plan.to_string().parse().unwrap();
        let [first, second] = [0, 1].map(|rank| again.for_rank(rank, 2).unwrap().request);
        assert_eq!((again.cores(), again.is_together), (CoreList::These(vec![3, 1]), true));
        assert_eq!((first.program.name(), &first.arguments(0).general[1..4]), ("f", &[0, 2, 0][..]));
        assert_eq!(
            (second.program.name(), &second.arguments(0).general[1..4], second.el),
            ("g", &[7, 0, 1][..], El::User)
        );
    }

    #[test]
    fn the_longest_plan_reads_back_and_fits_a_console_line() {
        let mut names: Vec<&str> = EventKey::names().collect();
        names.sort_by_key(|name| (usize::MAX - name.len(), *name));
        names.dedup();
        let name = "n".repeat(request::MAX_NAME);
        let parameters: String =
            (0..8).map(|number| format!(" x{number}={0} d{number}={0}", u64::MAX)).collect();
        let kernel = format!("{name}@{0}:{0}:100000{parameters}", u32::MAX);
        let options = "core=0-7 together el=0 cache=warm memory=noncacheable repeat=1001 warmup=10000";
        let text = format!(
            "{kernel} {options} setup={name}@4 events={{{}}}{}",
            names[..baremeter_pmu::event::MAX_EVENTS].join(","),
            format!("{AND}{kernel}").repeat(7)
        );
        let text = text.parse::<Plan>().unwrap().to_string();
        assert!("run ".len() + text.len() <= crate::protocol::editor::MAX_LINE, "{}", text.len());
        assert_eq!(text.parse::<Plan>().unwrap().to_string(), text);
    }

    #[test]
    fn a_modifier_must_agree_with_the_level() {
        let error = "stores el=1 events=cycles:u".parse::<Plan>().err();
        assert_eq!(error, Some(bad!(":u counts at EL0, but the kernel is to run at EL1")));
    }
}
