// At EL2: sets what is UNKNOWN after a reset to what would hurt most, where QEMU leaves zeros.

    mov     x9, #0xa5a5
    movk    x9, #0xa5a5, lsl #16
    orr     x9, x9, x9, lsl #32
    ldr     x10, =IMAGE_END
    mov     x11, #0x47000000
1:  stp     x9, x9, [x10], #16
    cmp     x10, x11
    b.lo    1b
    .irp register, vpidr_el2, vmpidr_el2, ttbr0_el1, ttbr1_el1, mair_el1, tpidr_el1, cntvoff_el2
    msr     \register, x9
    .endr

    mov     x9, #-1
    .irp register, pmcntenset_el0, pmintenset_el1, pmovsset_el0, pmselr_el0, pmuserenr_el0, pmccntr_el0, pmevcntr0_el0
    msr     \register, x9
    .endr
    mov     x9, #0xf0000000             // Every level filtered out.
    .irp register, pmccfiltr_el0, pmevtyper0_el0, pmevtyper1_el0
    msr     \register, x9
    .endr
    mov     x9, #0x39                   // PMCR: running, with the divider and DP
    msr     pmcr_el0, x9
    mov     x9, #0x61                   // MDCR: one counter, and both PMU traps
    msr     mdcr_el2, x9
    mov     x9, #0x37ff                 // CPTR: floating point trapped
    msr     cptr_el2, x9
    ldr     x9, =0xdfd60000             // HCR: every maintenance and ID trap
    msr     hcr_el2, x9
