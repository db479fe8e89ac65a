//! Writes counts in baremeter's log format, so that `baremeter check` and `diff` can judge your firmware's UART.

use crate::{
    Count, Origin,
    chain::{Chain, MAGIC, VERSION},
    cpu::Midr,
    driver::{Error, Pmu, Registers},
    event::Event,
};
use core::fmt::{self, Write};

/// The longest name of a result.
pub const MAX_NAME: usize = 64;

/// Whether a name may start with this character.
pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | ':')
}

/// A name may also have these, but not first, where a spreadsheet would start a formula.
pub fn is_inner_name_char(c: char) -> bool {
    is_name_char(c) || matches!(c, '-' | '/')
}

pub fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME && text.starts_with(is_name_char) && text.chars().all(is_inner_name_char)
}

/// One run of results. A reader trusts it only once [`Log::end`] has been called.
///
/// ```
/// use baremeter_pmu::{Error, Log, Pmu, Registers, event::*};
///
/// fn report(uart: impl core::fmt::Write, registers: impl Registers, data: &[u64]) -> Result<(), Error> {
///     let mut log = Log::begin(uart, Pmu::new(registers)?)?;
///     log.measure("sum", [INST_RETIRED, L1D_CACHE_REFILL], || data.iter().sum::<u64>())?;
///     log.end()
/// }
/// ```
#[must_use = "a log without its end is taken to be cut short"]
pub struct Log<W, R> {
    out: W,
    pmu: Pmu<R>,
    chain: Chain,
}

impl<W: Write, R: Registers> Log<W, R> {
    /// Writes where the counts will come from, and what the core is.
    pub fn begin(out: W, mut pmu: Pmu<R>) -> Result<Self, Error> {
        let source = match pmu.origin() {
            Origin::Hardware => "hardware",
            Origin::Model => "model",
            Origin::Emulator => "qemu",
        };
        let midr = pmu.registers.midr().unwrap_or(Midr(0));
        let mpidr = pmu.registers.affinity();
        let caches: [_; 7] = core::array::from_fn(|level| pmu.registers.cache(level as u8 + 1));
        let caches = fmt::from_fn(|f| {
            // KVM hides the shape of a cache by claiming one line.
            for (level, cache) in
                (1..).zip(caches.iter().map_while(Option::as_ref).filter(|cache| cache.size > cache.line))
            {
                write!(f, " l{level}={}:{}:{}", cache.size, cache.ways, cache.line)?;
            }
            Ok(())
        });
        let info = *pmu.info();
        let mut log = Self { out, pmu, chain: Chain::default() };
        log.write(format_args!(
            "{MAGIC} {VERSION} source={source} firmware=library-{}",
            env!("CARGO_PKG_VERSION")
        ))?;
        log.write(format_args!(
            "core 0 cpu={midr} midr={:#x} mpidr={mpidr:#x} entry=1 pmuver={} counters={}{caches}",
            midr.0, info.version.0, info.counters
        ))?;
        Ok(log)
    }

    fn write(&mut self, record: fmt::Arguments) -> Result<(), Error> {
        self.chain
            .write(&mut self.out, record)
            .and_then(|()| self.out.write_str("\r\n"))
            .map_err(|fmt::Error| Error::Write)
    }

    /// Counts `work` as [`Pmu::measure`] does, and writes a result. Its `name` has up to 64 letters, digits and
    /// `_.:-/`. The caches are as your firmware has left them, and the log says so.
    pub fn measure<const N: usize, T>(
        &mut self,
        name: &str,
        events: [Event; N],
        work: impl FnOnce() -> T,
    ) -> Result<[Count; N], Error> {
        if !is_name(name) {
            return Err(Error::Name);
        }
        let counts = self.pmu.measure(events, work)?;
        self.write(format_args!(
            "kernel {name} on core=0 el=1 cache=as-found memory=cacheable repeat=1 copies=1"
        ))?;
        for (event, count) in events.iter().zip(counts) {
            let details = fmt::from_fn(|f| match count {
                Count::Counted(value) | Count::Estimated(value) => {
                    write!(f, "min={value} max={value} pass=1")
                }
                Count::Unsupported => f.write_str("(this core or emulator is not known to count it)"),
                Count::Prohibited => f.write_str("(its counter does not move here)"),
                Count::Overflowed => f.write_str("(the counter wrapped)"),
            });
            self.write(format_args!("{event} is {count} {details}"))?;
        }
        Ok(counts)
    }

    /// Where your firmware may print text of its own between results, in whole lines.
    pub fn writer(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn end(mut self) -> Result<(), Error> {
        self.write(format_args!("end"))
    }
}
