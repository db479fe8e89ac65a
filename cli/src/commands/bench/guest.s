// A whole guest for QEMU's virt, at EL1: it turns its MMU on, makes LOADS loads as missing.c does, and powers off.
// POWER_OFF is the instruction that reaches PSCI.

.equ TABLE, 0x41000000
.equ REGION, 0x44000000
// A descriptor of 1 GiB of Normal memory, inner shareable and accessed, at the start of RAM.
.equ RAM_BLOCK, 0x40000000 | 1 << 10 | 3 << 8 | 1
// Addresses of 39 bits, cacheable walks, and no upper half.
.equ TCR, 25 | 1 << 8 | 1 << 10 | 3 << 12 | 1 << 23
.equ MMU_AND_CACHES, 1 << 0 | 1 << 2 | 1 << 12
.equ SYSTEM_OFF, 0x84000008

.global guest
guest:
    ldr     x0, =TABLE
    ldr     x1, =RAM_BLOCK
    str     x1, [x0, #8]
    msr     ttbr0_el1, x0
    mov     x0, #0xff
    msr     mair_el1, x0
    ldr     x0, =TCR
    msr     tcr_el1, x0
    isb
    mrs     x0, sctlr_el1
    mov     x1, #MMU_AND_CACHES
    orr     x0, x0, x1
    msr     sctlr_el1, x0
    isb

    ldr     x0, =REGION
    ldr     x1, =LOADS
    mov     x2, #0
1:  ldr     x3, [x0, x2]
    add     x2, x2, #64
    and     x2, x2, #(64 << 20) - 1
    subs    x1, x1, #1
    b.ne    1b

    ldr     x0, =SYSTEM_OFF
    POWER_OFF #0
.ltorg
