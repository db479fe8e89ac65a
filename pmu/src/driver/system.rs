//! The real PMU registers.
#![allow(unsafe_code, reason = "system register access")]

use super::{CacheShape, Counter, Register, Registers};
use crate::cpu::Midr;
use core::arch::asm;
use tock_registers::interfaces::{Readable, Writeable};

/// Each register gets only the access that it has. An unoptimised build assembles unused functions too.
macro_rules! registers {
    ($($name:ident: $($access:ident)+;)+) => {$(
        #[allow(non_camel_case_types, reason = "the manual's name")]
        struct $name;

        $(registers!($access $name);)+
    )+};
    (read $name:ident) => {
        impl Readable for $name {
            type T = u64;
            type R = ();

            fn get(&self) -> u64 {
                let value;
                // SAFETY: reading a PMU register changes no memory and no other register.
                unsafe { asm!(concat!("mrs {}, ", stringify!($name)), out(reg) value, options(nostack)) };
                value
            }
        }
    };
    (write $name:ident) => {
        impl Writeable for $name {
            type T = u64;
            type R = ();

            fn set(&self, value: u64) {
                // SAFETY: PMU registers affect only counting; the driver never enables its interrupt.
                unsafe { asm!(concat!("msr ", stringify!($name), ", {}"), in(reg) value, options(nostack)) };
            }
        }
    };
}

registers! {
    MIDR_EL1: read;
    ID_AA64DFR0_EL1: read;
    PMCEID0_EL0: read;
    PMCEID1_EL0: read;
    PMCR_EL0: read write;
    PMCNTENSET_EL0: read write;
    PMCNTENCLR_EL0: write;
    PMINTENCLR_EL1: read write;
    PMOVSCLR_EL0: read write;
    PMSWINC_EL0: write;
    PMUSERENR_EL0: read write;
    PMSELR_EL0: write;
    PMXEVTYPER_EL0: read write;
    PMXEVCNTR_EL0: read write;
    PMCCFILTR_EL0: read write;
    PMCCNTR_EL0: read write;
}

/// The PMU of whichever core runs the code, at EL1 or above.
pub struct SystemRegisters;

fn isb() {
    // SAFETY: a barrier changes no state.
    unsafe { asm!("isb", options(nostack, preserves_flags)) };
}

fn dsb() {
    // SAFETY: as above.
    unsafe { asm!("dsb sy", options(nostack, preserves_flags)) };
}

fn select(counter: Counter) {
    PMSELR_EL0.set(counter.index().into());
    isb(); // Otherwise the next PMXEV* access may reach the counter selected before.
}

impl Registers for SystemRegisters {
    fn midr(&mut self) -> Option<Midr> {
        Some(Midr(MIDR_EL1.get() as u32))
    }

    fn affinity(&mut self) -> u64 {
        const AFFINITY: u64 = 0xff_00ff_ffff;
        let mpidr: u64;
        // SAFETY: it only reads an ID register.
        unsafe { asm!("mrs {}, mpidr_el1", out(reg) mpidr, options(nomem, nostack)) };
        mpidr & AFFINITY
    }

    fn cache(&mut self, level: u8) -> Option<CacheShape> {
        const DATA_ONLY: u64 = 2;
        let index = u64::from(level.checked_sub(1).filter(|&index| index < 7)?);
        let types: u64;
        let features: u64;
        // SAFETY: these only read ID registers. The second is ID_AA64MMFR2_EL1.
        unsafe {
            asm!("mrs {}, clidr_el1", "mrs {}, s3_0_c0_c7_2", out(reg) types, out(reg) features, options(nomem, nostack));
        };
        if types >> (3 * index) & 7 < DATA_ONLY {
            return None;
        }
        let ccsidr: u64;
        // SAFETY: CSSELR_EL1 only chooses what CCSIDR_EL1 describes, which it does from the ISB on.
        unsafe {
            asm!("msr csselr_el1, {}", "isb", "mrs {}, ccsidr_el1", in(reg) index << 1, lateout(reg) ccsidr, options(nomem, nostack));
        };
        let has_wide_layout = features >> 20 & 0xf != 0;
        Some(CacheShape::from_ccsidr(ccsidr, has_wide_layout))
    }

    fn read(&mut self, register: Register) -> u64 {
        match register {
            Register::DebugFeatures => ID_AA64DFR0_EL1.get(),
            Register::CommonEvents0 => PMCEID0_EL0.get(),
            Register::CommonEvents1 => PMCEID1_EL0.get(),
            Register::Control => PMCR_EL0.get(),
            Register::EnableSet | Register::EnableClear => PMCNTENSET_EL0.get(),
            Register::InterruptClear => PMINTENCLR_EL1.get(),
            Register::OverflowClear => PMOVSCLR_EL0.get(),
            Register::UserEnable => PMUSERENR_EL0.get(),
            Register::Type(Counter::CYCLES) => PMCCFILTR_EL0.get(),
            Register::Count(Counter::CYCLES) => PMCCNTR_EL0.get(),
            Register::Type(counter) => {
                select(counter);
                PMXEVTYPER_EL0.get()
            }
            Register::Count(counter) => {
                select(counter);
                PMXEVCNTR_EL0.get()
            }
            Register::SoftwareIncrement => panic!("PMSWINC_EL0 is write-only"),
        }
    }

    fn write(&mut self, register: Register, value: u64) {
        match register {
            Register::Control => {
                dsb(); // Accesses that are under way belong to the time before counting starts or stops.
                PMCR_EL0.set(value);
            }
            Register::EnableSet => PMCNTENSET_EL0.set(value),
            Register::EnableClear => PMCNTENCLR_EL0.set(value),
            Register::InterruptClear => PMINTENCLR_EL1.set(value),
            Register::OverflowClear => PMOVSCLR_EL0.set(value),
            Register::SoftwareIncrement => PMSWINC_EL0.set(value),
            Register::UserEnable => PMUSERENR_EL0.set(value),
            Register::Type(Counter::CYCLES) => PMCCFILTR_EL0.set(value),
            Register::Count(Counter::CYCLES) => PMCCNTR_EL0.set(value),
            Register::Type(counter) => {
                select(counter);
                PMXEVTYPER_EL0.set(value);
            }
            Register::Count(counter) => {
                select(counter);
                PMXEVCNTR_EL0.set(value);
            }
            Register::DebugFeatures | Register::CommonEvents0 | Register::CommonEvents1 => {
                panic!("ID registers are read-only")
            }
        }
        isb(); // The PMU need not see a write until the context is synchronised.
    }
}
