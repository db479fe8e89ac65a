//! The fields of the PMU's registers, under the names that Arm's manual gives them.

tock_registers::register_bitfields! {u64,
    pub PMCR_EL0 [
        /// The implementer, as in MIDR_EL1.
        IMP OFFSET(24) NUMBITS(8) [],
        /// Which PMU of that maker it is.
        IDCODE OFFSET(16) NUMBITS(8) [],
        /// The number of event counters.
        N OFFSET(11) NUMBITS(5) [],
        /// Event counters overflow at 64 bits, not 32. From PMUv3p5.
        LP OFFSET(7) NUMBITS(1) [],
        /// The same for the cycle counter.
        LC OFFSET(6) NUMBITS(1) [],
        /// The cycle counter stops where counting events is prohibited.
        DP OFFSET(5) NUMBITS(1) [],
        /// Events are exported to a trace unit.
        X OFFSET(4) NUMBITS(1) [],
        /// The cycle counter counts every 64th cycle.
        D OFFSET(3) NUMBITS(1) [],
        /// Writing 1 zeroes the cycle counter.
        C OFFSET(2) NUMBITS(1) [],
        /// Writing 1 zeroes every event counter.
        P OFFSET(1) NUMBITS(1) [],
        /// The switch for all counters.
        E OFFSET(0) NUMBITS(1) [],
    ],
    pub PMEVTYPER_EL0 [
        /// Do not count at EL1.
        P OFFSET(31) NUMBITS(1) [],
        /// Do not count at EL0.
        U OFFSET(30) NUMBITS(1) [],
        /// Do count at EL2.
        NSH OFFSET(27) NUMBITS(1) [],
    ],
    pub PMUSERENR_EL0 [
        /// EL0 may read the event counters.
        ER OFFSET(3) NUMBITS(1) [],
        /// EL0 may read the cycle counter.
        CR OFFSET(2) NUMBITS(1) [],
        /// EL0 may write PMSWINC_EL0.
        SW OFFSET(1) NUMBITS(1) [],
        /// EL0 may read and write nearly everything.
        EN OFFSET(0) NUMBITS(1) [],
    ],
    pub ID_AA64DFR0_EL1 [
        PMUVer OFFSET(8) NUMBITS(4) [],
    ],
}
