// Enters the Image with the MMU and the caches off, at the level that UEFI runs at: EL1 or EL2.
// x0 = the Image, x1 = its tree, which lies behind it, x2 = the tree's end.
// UEFI maps all RAM at its physical address, so this code stays where it is when the MMU goes off.

.section .text.enter_image, "ax"
.global enter_image
enter_image:
    msr     daifset, #0xf
    mov     x19, x0
    mov     x20, x1

    // With the caches off, the core sees only what has reached the point of coherency. That goes for
    // the Image and the tree, and also for the rest of this routine.
    mov     x1, x2
    bl      clean_to_coherency
    adr     x0, enter_image
    adr     x1, enter_image_end
    bl      clean_to_coherency
    ic      iallu                       // It may hold what was at the Image's addresses before.
    dsb     nsh
    isb

    // UEFI's tick may still be running, and its interrupt would reach the first kernel that unmasks any.
    msr     cntp_ctl_el0, xzr
    msr     cntv_ctl_el0, xzr
    mov     x10, #(1 << 0 | 1 << 2)     // SCTLR: M, C
    orr     x10, x10, #(1 << 12)        // and I
    mrs     x9, CurrentEL
    cmp     x9, #(2 << 2)
    b.eq    1f
    mrs     x9, sctlr_el1
    bic     x9, x9, x10
    msr     sctlr_el1, x9
    b       3f

1:  msr     cnthp_ctl_el2, xzr
    mrs     x9, hcr_el2
    tbz     x9, #34, 2f
    msr     s3_5_c14_c2_1, xzr          // With E2H, the names above meant EL2's timers. CNTP_CTL_EL02
    msr     s3_5_c14_c3_1, xzr          // and CNTV_CTL_EL02 are EL1's.
2:  mrs     x9, sctlr_el2               // These three bits are the same with and without E2H.
    bic     x9, x9, x10
    msr     sctlr_el2, x9

3:  isb                                 // The Image checks that the MMU is off.
    mov     x0, x20
    mov     x1, xzr
    mov     x2, xzr
    mov     x3, xzr
    br      x19
enter_image_end:

// Cleans and invalidates the lines from x0 up to x1. Clobbers x0, x9 and x10.
clean_to_coherency:
    mrs     x9, ctr_el0
    ubfx    x9, x9, #16, #4             // DminLine
    mov     x10, #4
    lsl     x9, x10, x9
    sub     x10, x9, #1
    bic     x0, x0, x10
1:  dc      civac, x0
    add     x0, x0, x9
    cmp     x0, x1
    b.lo    1b
    dsb     sy                          // Maintenance is not complete until a DSB.
    ret
