// window(frame): see window.rs. The generated code sets x0-x7, x9 (the kernel's stack), x10 (PMCR_EL0),
// x11 (the set-up function, or 0), x12 and x13 (for `barrier`), x16 (the kernel) and x17 (its PSTATE, and a bit
// that chooses the call site).
//
// There are two counted calls at each level: site 0 for kernels, and site 1 for their baselines.
// Through one branch they would alternate, and a predictor would send each down the other's path.

// A call at EL0 starts in a stub, which comes back with an SVC. The SVC's address, not its
// immediate, says that it is ours and where to go on.
.equ COUNTED_STUB_SIZE, 12
.equ FIRST_UNCOUNTED_STUB, 2 * COUNTED_STUB_SIZE
// On the harness's stack.
.equ FRAME, 96
.equ WARMUPS_LEFT, 104

// Goes to \done if there is a model, whose first shortcut is in x10, and it has done the work itself.
.macro try_shortcut offset, done
    cbz     x10, 9f
    add     x0, x10, #\offset
    hvc     #0
    cbz     x0, \done
9:
.endm

.macro forget_code_and_translations
    tlbi    vmalle1
    ic      iallu
    dsb     sy
    isb
.endm

.macro barrier_unless_alone
    cbz     x12, 8f
    bl      barrier
8:
.endm

// The barrier at this place in the frame, which is in x2.
.macro barrier_from_frame place
    ldp     x13, x17, [x2, #{RANKS}]
    ldr     x12, [x2, #\place]
    barrier_unless_alone
.endm

.macro load_arguments_and_wait
    mov     x17, #{GENERATED}
    blr     x17
    barrier_unless_alone
.endm

.macro prepare_os_call
    msr     spsel, #0
    and     x17, x17, #{DAIF}
    msr     daif, x17
    mov     sp, x9
    mov     x9, #0
.endm

.macro prepare_user_call stub
    bic     x17, x17, #(1 << {SITE_BIT})
    msr     spsr_el1, x17
    msr     sp_el0, x9
    mov     x9, #0
    mov     x17, #{STUBS}
    add     x17, x17, #\stub
    msr     elr_el1, x17
.endm

// Calls the function in register \target, if there is one. Each place has its own stub.
.macro uncounted_call level, place, target
    load_arguments_and_wait
    cbz     \target, \level\()_returned_\place
    mov     x16, \target
    .ifc \level, os
    prepare_os_call
    blr     x16
    msr     daifset, #2                 // An interrupt on SP_EL1 would be the harness's own.
    msr     spsel, #1
    .else
    prepare_user_call (FIRST_UNCOUNTED_STUB + 8 * \place)
    eret
    .endif
\level\()_returned_\place:
.endm

// x14 times the set-up and the kernel, then the set-up once more. The last round stands apart from
// the loop, so that the harness touches no data between it and the counted call.
.macro warm_up level
    cbz     x14, 3f
1:  subs    x14, x14, #1
    b.eq    2f
    str     x14, [sp, #WARMUPS_LEFT]
    uncounted_call \level, 0, x11
    uncounted_call \level, 1, x16
    add     x13, sp, #WARMUPS_LEFT
    ldr     x14, [x13]
    dc      civac, x13
    b       1b
2:  uncounted_call \level, 2, x11
    uncounted_call \level, 3, x16
3:  uncounted_call \level, 4, x11
.endm

// The DSB keeps earlier accesses out of the count, and the ISBs keep instructions on their side.
// The window starts a line, which has been fetched by the time that counting starts.
.macro start_counting
    .balign 64
    dsb     sy
    isb
    msr     pmcr_el0, x10
    isb
.endm

.macro counted_os_call site
    prepare_os_call
    start_counting
    blr     x16
stop_counting_\site:
    dsb     sy                          // The kernel's last accesses belong in the count.
    isb
    mrs     x1, pmcr_el0
    msr     pmcr_el0, xzr
    isb
    b       leave
.endm

.macro counted_user_call site
    prepare_user_call (COUNTED_STUB_SIZE * \site)
    start_counting
    eret
.endm

// Gives PSTATE the value in x9. Only an ERET sets all of it on every core.
.macro set_pstate
    msr     spsr_el1, x9
    adr     x9, 9f
    msr     elr_el1, x9
    eret
9:
.endm

.macro each_saved_pair op
    \op     x19, x20, [sp, #16]
    \op     x21, x22, [sp, #32]
    \op     x23, x24, [sp, #48]
    \op     x25, x26, [sp, #64]
    \op     x27, x28, [sp, #80]
.endm

.macro each_register op
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
    \op     x\n, [sp, #(8 * \n)]
    .endr
.endm

.section .kernels.first, "ax"
    .rept 2
    blr     x16
    dsb     sy
    svc     #0x7fc0
    .endr
    .rept 5
    blr     x16
    svc     #0
    .endr
    .balign 64

.section .text.window, "ax"
.global window, window_fault, window_interrupt, window_trap, window_user_trap
window:
    stp     x29, x30, [sp, #-112]!
    each_saved_pair stp
    str     x0, [sp, #FRAME]
    ldr     x9, [x0, #{PSTATE}]
    set_pstate
    mov     x2, x0
    barrier_from_frame {BARRIERS}
    ldp     x1, x2, [x0, #{SPANS}]
    mov     x3, x2
    ldp     x19, x20, [x0, #{SWEEPS}]
    ldp     x21, x22, [x0, #({SWEEPS} + 16)]
    ldp     x23, x24, [x0, #({SWEEPS} + 32)]
    ldr     x25, [x0, #({SWEEPS} + 48)]
    ldp     x14, x15, [x0, #{WARMUPS}]
    ldr     x10, [x0, #{SHORTCUT}]
    dsb     sy

1:  cbz     x2, 3f                      // Each span, by address.
    ldp     x5, x6, [x1], #16
    ldr     x7, [x1], #8
    sub     x2, x2, #1
    try_shortcut 0, 1b
2:  cbz     x6, 1b
    dc      civac, x5
    add     x5, x5, x7
    sub     x6, x6, #1
    b       2b

3:  dsb     sy                          // The last loads of the harness end here.
    cbz     x3, 7f
    try_shortcut {TO_EMPTY_CACHES}, 7f
    forget_code_and_translations        // Or what ran before would decide which of this code goes through L2.
4:  cbz     x19, 7f                     // Each cache, by set and way. x19 has the fields of `SWEEP`.
    and     x5, x19, #0xe
    ubfx    x9, x19, #4, #6
    ubfx    x7, x19, #10, #6
    ubfx    x6, x19, #16, #22
    mov     x8, #1
    lsl     x9, x8, x9
    lsl     x7, x8, x7
5:  mov     x11, x5
    lsr     x12, x19, #38
6:  dc      cisw, x11
    add     x11, x11, x9
    subs    x12, x12, #1
    b.ne    6b
    add     x5, x5, x7
    subs    x6, x6, #1
    b.ne    5b
    dsb     sy                          // One level is clean before the next is swept.
    mov     x19, x20
    mov     x20, x21
    mov     x21, x22
    mov     x22, x23
    mov     x23, x24
    mov     x24, x25
    mov     x25, #0
    b       4b

7:  forget_code_and_translations        // This also makes new code visible to this core.
    cbnz    x15, at_el0

    warm_up os
    load_arguments_and_wait
    tbnz    x17, #{SITE_BIT}, 7f
    counted_os_call 0
7:  counted_os_call 1

at_el0:
    warm_up user
    load_arguments_and_wait
    tbnz    x17, #{SITE_BIT}, 7f
    counted_user_call 0
7:  counted_user_call 1

leave:
    msr     daifset, #2                 // An interrupt would overwrite SPSR_EL1 and ELR_EL1.
    mov     x9, #{AT_EL1}
    set_pstate                          // It undoes all that a kernel may have done to PSTATE.
    cmn     x1, #1
    b.eq    1f
    ldr     x2, [sp, #FRAME]            // The harness stays away until every core has stopped counting.
    barrier_from_frame ({BARRIERS} + 8)
1:  each_saved_pair ldp
    ldp     x29, x30, [sp], #112
    ret

// Waits for all x13 cores of a group. x12 is the address of their count of arrivals, which has its top bit
// set as all of the harness's addresses do, or else the HVC with which the model does the waiting.
// It waits as a kernel runs, on SP_EL0 and with the masks in x17, so that Ctrl-C ends it.
// It zeroes x8 and x12-x15.
barrier:
    msr     spsel, #0
    and     x8, x17, #{DAIF}
    msr     daif, x8
    tbnz    x12, #63, 1f
    mov     x8, x0
    mov     x0, x12
    hvc     #0
    mov     x14, x0
    mov     x0, x8
    b       4f
1:  ldaxr   x14, [x12]
    add     x15, x14, #1
    stlxr   w8, x15, [x12]
    cbnz    w8, 1b
    tbnz    x14, #63, 3f
    udiv    x15, x14, x13
    madd    x15, x15, x13, x13          // The count when all have come. An abort sets a bit above it.
2:  ldar    x14, [x12]
    cmp     x14, x15
    b.hs    3f
    yield
    b       2b
3:  lsr     x14, x14, #63
4:  msr     daifset, #2
    msr     spsel, #1
    cbnz    x14, aborted
    .irp n, 8, 12, 13, 15
    mov     x\n, #0
    .endr
    ret

aborted:
    mov     x0, #-1
    mov     x1, #-1
    b       leave

window_user_trap:
    msr     tpidrro_el0, x30            // Frees a register without touching memory.
    mrs     x30, esr_el1
    lsr     x30, x30, #26
    cmp     x30, #0x15                  // The class of an SVC.
    b.ne    1f
    mrs     x30, elr_el1
    eor     x30, x30, #{STUBS}
    .irp site, 0, 1
    cmp     x30, #(COUNTED_STUB_SIZE * (\site + 1))
    b.eq    stop_counting_\site
    .endr
    .irp place, 0, 1, 2, 3, 4
    cmp     x30, #(FIRST_UNCOUNTED_STUB + 8 * \place + 8)
    b.eq    user_returned_\place
    .endr
1:  mrs     x30, tpidrro_el0
window_trap:
    sub     sp, sp, #256
    each_register str
    mov     x0, sp
    ldr     x1, [sp, #(256 + FRAME)]
    bl      {answer}
    tst     w0, #1
    each_register ldr
    add     sp, sp, #256
    b.eq    window_fault
    eret

window_fault:
    msr     pmcr_el0, xzr
    isb
    mrs     x0, elr_el1
    mov     x1, #-1
    b       leave

// The counters stand still while an interrupt is answered, or a sample would count the one before it.
// The vector has left x30 in TPIDRRO_EL0.
window_interrupt:
    mrs     x30, pmcr_el0
    msr     pmcr_el0, xzr
    isb
    b       answer_with_counters_stopped
resume_counting:
    msr     pmcr_el0, x30
    mrs     x30, tpidrro_el0
    eret

.section .text.interrupt, "ax"
answer_with_counters_stopped:
    sub     sp, sp, #256
    str     x30, [sp, #248]
    mrs     x30, tpidrro_el0
    each_register str
    mov     x0, sp
    ldr     x1, [sp, #(256 + FRAME)]
    bl      {answer_interrupt}
    tst     w0, #1
    each_register ldr
    msr     tpidrro_el0, x30
    ldr     x30, [sp, #248]
    add     sp, sp, #256
    b.ne    1f
    b       window_fault
1:  b       resume_counting
