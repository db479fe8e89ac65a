.macro each_register op
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
    \op     x\n, [sp, #(8 * \n)]
    .endr
.endm

.section .text.start, "ax"
.global _start, other_core_entry, read_id_register
_start:
    mov     x0, #0
// x0 = the `Launch` that PSCI was given, or 0 on the first core.
other_core_entry:
    mrs     x9, mpidr_el1
    and     x9, x9, #0xff
    mov     x10, #{MAILBOX_STRIDE}
    mov     x11, #{FIRST_MAILBOX}
    madd    x9, x9, x10, x11
    adr     x10, _start
    add     x9, x9, x10
    msr     tpidr_el2, x9               // The mailbox, with the stack below it.
    mov     sp, x9
    adr     x9, vectors
    msr     vbar_el2, x9
    bl      {start}
    mov     x1, #0
    mov     x2, #0
    mov     x3, #0
    eret

// Returns the ID register with CRm * 8 + op2 = x0, from 8 to 63.
read_id_register:
    adr     x1, 1f - 8 * 8
    add     x1, x1, x0, lsl #3
    br      x1
1:  .irp crm, 1, 2, 3, 4, 5, 6, 7
    .irp op2, 0, 1, 2, 3, 4, 5, 6, 7
    mrs     x0, s3_0_c0_c\crm\()_\op2
    ret
    .endr
    .endr

trap:
    sub     sp, sp, #256
    each_register str
    str     xzr, [sp, #248]
    mov     x0, sp
    bl      {trap}
    each_register ldr
    add     sp, sp, #256
    eret

    .balign 0x800
vectors:
    .irp slot, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    .balign 0x80
    .if \slot == 8
    b       trap
    .else
    b       {crash}
    .endif
    .endr
