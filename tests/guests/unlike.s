// From EL3, makes the Raspberry Pi 3's last core a Cortex-A72 at EL1, waiting on its spin table entry.

.global _start
_start:
    ldr     x9, =0x410fd083
    msr     vpidr_el2, x9
    mov     x9, #(1 << 31)
    msr     hcr_el2, x9
    mov     x9, #0x531
    msr     scr_el3, x9
    mov     x9, #0x3c5
    msr     spsr_el3, x9
    adr     x9, 1f
    msr     elr_el3, x9
    eret
1:  wfe
    mov     x9, #0xf0
    ldr     x9, [x9]
    cbz     x9, 1b
    br      x9
