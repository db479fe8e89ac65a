//! A plan as a line of words: `KERNEL NAME=VALUE... [+ KERNEL NAME=VALUE...]...`.

use super::{Plan, Setup, repeat, warmup};
use crate::{
    event::EventKey,
    input::{BadInput, assignment, first_word, number},
    name::checked_name,
    program::Invocation,
};
use alloc::{string::String, vec::Vec};
use core::{fmt, str::FromStr};

/// The one word of a plan that has no value.
pub const TOGETHER: &str = "together";
/// Stands before each partner.
const AND: &str = " + ";
/// The names that a mistyped word may have meant, besides the parameters.
const OPTIONS: [&str; 7] = ["core", "el", "cache", "warmup", "memory", "repeat", "events"];
/// `order` has one digit or letter for each visit.
const ORDER_RADIX: u32 = 36;

fn read_setup(text: &str) -> Result<Setup, BadInput> {
    let (name, offset) = text.split_once('@').ok_or_else(|| bad!("expected setup=NAME@OFFSET"))?;
    Ok(Setup { name: checked_name(name)?, offset: number(offset)? })
}

fn read_order(digits: &str) -> Result<Vec<u8>, BadInput> {
    let slots: Option<_> = digits.chars().map(|digit| Some(digit.to_digit(ORDER_RADIX)? as u8)).collect();
    slots.ok_or_else(|| bad!("order has a digit or a letter for each visit"))
}

fn read_partner(text: &str) -> Result<Invocation, BadInput> {
    let (program, words) = first_word(text);
    let mut partner = Invocation::new(program.parse()?);
    for word in words.split_ascii_whitespace() {
        let (name, value) = assignment(word)?;
        partner.set_parameter(name, value.parse()?)?;
    }
    Ok(partner)
}

impl Plan {
    /// Applies words that are options, or parameters of its first kernel.
    pub(super) fn with_words(mut self, words: &str) -> Result<Self, BadInput> {
        let is_uploaded = self.has_upload();
        let mut events = None;
        let mut el = None;
        for word in words.split_ascii_whitespace() {
            if word == TOGETHER {
                self.is_together = true;
                continue;
            }
            let (name, value) = assignment(word)?;
            match name {
                "events" => events = Some(value.parse()?),
                "el" => el = Some(value.parse()?),
                "core" => self.cores = value.parse()?,
                "cache" => self.cache = value.parse()?,
                "warmup" => self.warmup = warmup(value)?,
                "memory" => self.memory = value.parse()?,
                "repeat" => self.repeat = Some(repeat(value)?),
                "period" => self.period = Some(value.parse()?),
                "progress" => self.shows_progress = number::<u8>(value)? != 0,
                "constructors" if is_uploaded => self.constructors = Some(number(value)?),
                "bare" if is_uploaded => self.bare = Some(number(value)?),
                "clock" if is_uploaded => self.has_clock = number::<u8>(value)? != 0,
                "setup" if is_uploaded => self.setup = Some(read_setup(value)?),
                _ if name.eq_ignore_ascii_case("order") && self.ring().is_some() => {
                    self.ring_order = read_order(value)?;
                }
                _ if self.kernel.program.parameter(name).is_some() => {
                    self.kernel.set_parameter(name, value.parse()?)?;
                }
                _ => {
                    let known = self.kernel.program.parameter_names().into_iter().chain(OPTIONS);
                    return Err(BadInput::unknown("parameter", name, known));
                }
            }
        }
        self.select(events, el)?;
        if !self.partners.is_empty() && !self.is_together {
            return Err(bad!("kernels that are joined by + need the word {TOGETHER}"));
        }
        Ok(self)
    }
}

impl FromStr for Plan {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let mut parts = text.split(AND);
        let (program, words) = first_word(parts.next().unwrap_or_default());
        let partners = parts.map(read_partner).collect::<Result<_, _>>()?;
        Self { partners, ..Self::new(program.parse()?) }.with_words(words)
    }
}

/// Writes events with commas between them, and numbers in their shortest spelling.
fn write_events(f: &mut fmt::Formatter, events: &[EventKey]) -> fmt::Result {
    for (index, key) in events.iter().enumerate() {
        if index > 0 {
            f.write_str(",")?;
        }
        match key {
            EventKey::Number(event) => write!(f, "r{:x}", event.0)?,
            EventKey::Name(name) => f.write_str(name)?,
        }
    }
    Ok(())
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kernel, cores, el, cache, memory, .. } = self;
        write!(f, "{kernel} core={cores} el={el} cache={cache} memory={memory}")?;
        if let Some(samples) = self.repeat {
            write!(f, " repeat={samples}")?;
        }
        if let Some(period) = self.period {
            write!(f, " period={period}")?;
        }
        if self.shows_progress {
            f.write_str(" progress=1")?;
        }
        if self.is_together {
            write!(f, " {TOGETHER}")?;
        }
        if !self.ring_order.is_empty() {
            let digits =
                self.ring_order.iter().filter_map(|&slot| char::from_digit(slot.into(), ORDER_RADIX));
            write!(f, " order={}", digits.collect::<String>())?;
        }
        if let Some(offset) = self.constructors {
            write!(f, " constructors={offset}")?;
        }
        if let Some(Setup { name, offset }) = &self.setup {
            write!(f, " setup={name}@{offset}")?;
        }
        if let Some(offset) = self.bare {
            write!(f, " bare={offset}")?;
        }
        if self.has_clock {
            f.write_str(" clock=1")?;
        }
        if self.warmup != 1 {
            write!(f, " warmup={}", self.warmup)?;
        }
        if !self.events.is_empty() {
            f.write_str(" events=")?;
            write_events(f, &self.events)?;
        }
        // The sets repeat their events, so that the list above keeps its order.
        for set in &self.sets {
            f.write_str(",{")?;
            write_events(f, set)?;
            f.write_str("}")?;
        }
        for partner in &self.partners {
            write!(f, "{AND}{partner}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{placement::Cores, plan::El};
    use alloc::format;
    use baremeter_pmu::event::Event;

    #[test]
    fn a_plan_reads_back_with_its_sets_and_its_events_in_order() {
        let plan: Plan =
            "f@64 x0=8 setup=g@128 warmup=3 constructors=4 events=r1,{r4,r2}:u,r3".parse().unwrap();
        let again: Plan = plan.to_string().parse().unwrap();
        assert_eq!(
            (&again.events[..], again.el),
            (&[1, 4, 2, 3].map(|number| Event(number).into())[..], El::User)
        );
        assert_eq!(again.sets, [[4, 2].map(|number| EventKey::from(Event(number)))]);
        assert_eq!((again.offsets().collect::<Vec<_>>(), again.warmup), (vec![64, 0, 4, 128], 3));
        assert_eq!(again.kernel.arguments(0).general[0], 8);
    }

    #[test]
    fn a_plan_is_written_with_all_of_its_options() {
        let plan: Plan = "pingpong rounds=3 repeat=2".parse().unwrap();
        assert_eq!(
            plan.to_string(),
            "pingpong rounds=3 core=0 el=1 cache=cold memory=cacheable repeat=2 events=r11,r3"
        );
    }

    #[test]
    fn a_ring_runs_the_laps_that_its_heading_gives_however_they_are_spelt() {
        let plan: Plan = "ring slots=16 LAPS=1000 order=0a".parse().unwrap();
        let plan: Plan = plan.to_string().parse().unwrap();
        assert_eq!(plan.ring().unwrap().steps(), 2000);
        assert_eq!(plan.kernel.value_of("laps"), Some(1000));
    }

    #[test]
    fn each_rank_gets_its_own_kernel_and_parameters_and_the_first_ones_options() {
        let plan: Plan = "f@64 x1=rank x2=ranks core=3,1 together el=0 + g@128 x1=7 x3=rank".parse().unwrap();
        let again: Plan = plan.to_string().parse().unwrap();
        let [first, second] = [0, 1].map(|rank| again.for_rank(rank, 2).unwrap());
        assert_eq!((again.cores, again.is_together), (Cores::These(vec![3, 1]), true));
        assert_eq!(
            (first.kernel.program.name(), &first.kernel.arguments(0).general[1..4]),
            ("f", &[0, 2, 0][..])
        );
        assert_eq!(
            (second.kernel.program.name(), &second.kernel.arguments(0).general[1..4], second.el),
            ("g", &[7, 0, 1][..], El::User)
        );
    }

    #[test]
    fn the_longest_plan_reads_back_and_fits_a_console_line() {
        let mut names: Vec<&str> = EventKey::names().collect();
        names.sort_by_key(|name| (usize::MAX - name.len(), *name));
        names.dedup();
        let name = "n".repeat(crate::name::MAX_NAME);
        let parameters: String =
            (0..8).map(|number| format!(" x{number}={0} d{number}={0}", u64::MAX)).collect();
        let kernel = format!("{name}@{0}:{0}:100000{parameters}", u32::MAX);
        let options = "core=0-7 together el=0 cache=warm memory=noncacheable repeat=1001 warmup=10000";
        let text = format!(
            "{kernel} {options} setup={name}@4 events={{{}}}{}",
            names[..crate::event::MAX_EVENTS].join(","),
            format!("{AND}{kernel}").repeat(7)
        );
        let text = text.parse::<Plan>().unwrap().to_string();
        assert!("run ".len() + text.len() <= crate::editor::MAX_LINE, "{}", text.len());
        assert_eq!(text.parse::<Plan>().unwrap().to_string(), text);
    }

    #[test]
    fn a_modifier_must_agree_with_the_level() {
        let error = "stores el=1 events=cycles:u".parse::<Plan>().err();
        assert_eq!(error, Some(bad!(":u counts at EL0, but the kernel is to run at EL1")));
    }
}
