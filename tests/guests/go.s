// Calls the firmware as U-Boot's `go` does, with the MMU on, and prints the digit that it returns.

.global _start
_start:
    mov     x9, #0xff00
    msr     mair_el1, x9
    ldr     x9, =0x800019
    msr     tcr_el1, x9
    adr     x9, table
    msr     ttbr0_el1, x9
    ldr     x9, =0x30d01805
    msr     sctlr_el1, x9
    isb
    ldr     x9, =0x40400000
    blr     x9
    add     w0, w0, #'0'
    mov     x9, #0x09000000
    str     w0, [x9]
    ldr     x0, =0x84000008
    smc     #0
    .ltorg

    .balign 4096
table:
    .quad   0x0060000000000401, 0x40000705
