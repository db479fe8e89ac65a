// run_program(frame): see program.rs. It enters a Linux program at EL0, and calls `answer` for each of the
// program's exceptions until that says to stop.
//
// Only the vectors and the ERET lie where the model follows code. They touch no data, and neither call nor
// return, so they leave the modelled caches and the return stack to the program.

// Where the registers are in a frame, after x0 to x30.
.equ SAVED_SP, 31 * 8
.equ SAVED_PC, 32 * 8

.macro each_pair op
    \op     x2, x3, [x0, #16]
    \op     x4, x5, [x0, #32]
    \op     x6, x7, [x0, #48]
    \op     x8, x9, [x0, #64]
    \op     x10, x11, [x0, #80]
    \op     x12, x13, [x0, #96]
    \op     x14, x15, [x0, #112]
    \op     x16, x17, [x0, #128]
    \op     x18, x19, [x0, #144]
    \op     x20, x21, [x0, #160]
    \op     x22, x23, [x0, #176]
    \op     x24, x25, [x0, #192]
    \op     x26, x27, [x0, #208]
    \op     x28, x29, [x0, #224]
.endm

// On the harness's stack while the program runs: room for the program's x0 and x1, the frame's address, and
// the harness's own registers.
.macro each_callee_saved op
    \op     x19, x20, [sp, #32]
    \op     x21, x22, [sp, #48]
    \op     x23, x24, [sp, #64]
    \op     x25, x26, [sp, #80]
    \op     x27, x28, [sp, #96]
    \op     x29, x30, [sp, #112]
.endm

.section .text.program_vectors, "ax"
    .balign 0x800
.global program_vectors
program_vectors:
    .rept 8                             // From EL1: the harness's own fault.
    .balign 0x80
    b       vectors + 0x200
    .endr
    .rept 2                             // From EL0, which is never AArch32.
    .irp handler, program_trap, program_irq, program_fiq, program_trap
    .balign 0x80
    b       \handler
    .endr
    .endr
return_to_program:
    eret

.section .text.program, "ax"
.global run_program
run_program:
    sub     sp, sp, #128
    each_callee_saved stp
    str     x0, [sp, #16]
resume_program:
    ldr     x0, [sp, #16]
    ldp     x1, x2, [x0, #SAVED_PC]
    msr     elr_el1, x1
    msr     spsr_el1, x2
    ldp     x30, x1, [x0, #(SAVED_SP - 8)]
    msr     sp_el0, x1
    each_pair ldp
    ldp     x0, x1, [x0]
    b       return_to_program

// An interrupt leaves ESR_EL1 as it was, so it gets a class that nothing else has.
program_irq:
    stp     x0, x1, [sp]
    mov     x1, #{IRQ}
    b       1f
program_fiq:
    stp     x0, x1, [sp]
    mov     x1, #{FIQ}
    b       1f
program_trap:
    stp     x0, x1, [sp]
    mrs     x1, esr_el1
1:  ldr     x0, [sp, #16]
    each_pair stp
    ldp     x2, x3, [sp]
    stp     x2, x3, [x0]
    mrs     x2, sp_el0
    stp     x30, x2, [x0, #(SAVED_SP - 8)]
    mrs     x2, elr_el1
    mrs     x3, spsr_el1
    stp     x2, x3, [x0, #SAVED_PC]
    bl      {answer}
    tbnz    w0, #0, resume_program
    each_callee_saved ldp
    add     sp, sp, #128
    ret
