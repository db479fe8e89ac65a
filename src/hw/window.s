// window(frame): see window.rs. The generated code sets x0-x7, x10 (PMCR_EL0) and x16 (the kernel).

// The immediates of the SVCs that come back from EL0. Each is a run of ones, to fit an EOR.
.equ WARMED, 0x7f00
.equ COUNTED, 0x7fc0

.macro load_arguments
    mov     x17, #{GENERATED}
    blr     x17
    mov     x17, #{STACK}
.endm

.macro prepare_os_call
    load_arguments
    msr     spsel, #0
    mov     sp, x17
.endm

.macro prepare_user_call stub
    load_arguments
    msr     sp_el0, x17
    mov     x17, #{STUBS}
    add     x17, x17, #\stub
    msr     elr_el1, x17
    mov     x17, #0x2c0                 // EL0, with only SError unmasked
    msr     spsr_el1, x17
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

.macro each_saved_pair op
    \op     x19, x20, [sp, #16]
    \op     x21, x22, [sp, #32]
    \op     x23, x24, [sp, #48]
    \op     x25, x26, [sp, #64]
    \op     x27, x28, [sp, #80]
.endm

.macro each_user_register op
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
    \op     x\n, [sp, #(8 * \n)]
    .endr
.endm

.section .kernels.first, "ax"
    blr     x16                         // STUBS + 0
    svc     #WARMED
    blr     x16                         // STUBS + 8
    dsb     sy
    svc     #COUNTED
    .balign 64

.section .text.window, "ax"
.global window, window_fault, window_user_trap
window:
    stp     x29, x30, [sp, #-112]!
    each_saved_pair stp
    str     x0, [sp, #96]
    ldp     x1, x2, [x0]
    ldp     x3, x4, [x0, #16]
    ldp     x14, x15, [x0, #32]
    msr     s3_3_c4_c4_0, xzr           // FPCR, which resets to UNKNOWN
    dsb     sy

1:  cbz     x2, 3f                      // Each span, by address.
    ldp     x5, x6, [x1], #16
    ldr     x7, [x1], #8
    sub     x2, x2, #1
2:  cbz     x6, 1b
    dc      civac, x5
    add     x5, x5, x7
    sub     x6, x6, #1
    b       2b

3:  dsb     sy                          // One level is clean before the next is swept.
    cbz     x4, 6f
    ldp     x5, x6, [x3], #16           // level, ways
    ldp     x7, x8, [x3], #16           // way step, sets
    ldr     x9, [x3], #8                // set step
    sub     x4, x4, #1
    dsb     sy                          // The last loads of the harness end here.
4:  mov     x11, x5
    mov     x12, x8
5:  dc      cisw, x11
    add     x11, x11, x9
    subs    x12, x12, #1
    b.ne    5b
    add     x5, x5, x7
    subs    x6, x6, #1
    b.ne    4b
    b       3b

6:  tlbi    vmalle1
    ic      iallu                       // Also makes new code visible to this core.
    dsb     sy
    isb
    cbnz    x15, 8f

    cbz     x14, 7f
    prepare_os_call
    blr     x16
7:  prepare_os_call
    start_counting
    blr     x16
stop_counting:
    dsb     sy                          // The kernel's last accesses belong in the count.
    isb
    mrs     x1, pmcr_el0
    msr     pmcr_el0, xzr
    isb
leave:
    msr     spsel, #1
    msr     daifset, #0xb
    msr     daifclr, #4
    each_saved_pair ldp
    ldp     x29, x30, [sp], #112
    ret

8:  cbz     x14, counted_user_call
    prepare_user_call 0
    eret
counted_user_call:
    prepare_user_call 8
    start_counting
    eret

window_user_trap:
    msr     tpidrro_el0, x30            // Frees a register without touching memory.
    mrs     x30, esr_el1
    ror     x30, x30, #24               // An SVC's class is now 0x56, and its immediate is at bit 40.
    eor     x30, x30, #(COUNTED << 40)
    cmp     x30, #0x56
    b.eq    stop_counting
    eor     x30, x30, #((COUNTED ^ WARMED) << 40)
    cmp     x30, #0x56
    b.eq    counted_user_call
    mrs     x30, tpidrro_el0
    sub     sp, sp, #256
    each_user_register str
    mov     x0, sp
    ldr     x1, [sp, #(256 + 96)]
    bl      {answer}
    tst     w0, #1
    each_user_register ldr
    add     sp, sp, #256
    b.eq    window_fault
    eret

window_fault:
    msr     pmcr_el0, xzr
    isb
    mov     x1, #-1
    b       leave
