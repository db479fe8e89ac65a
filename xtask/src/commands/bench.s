// The benchmark's loops. Each goes round x1 times.

// A load from the next line of the 64 MiB region, which no cache holds.
.global missing
missing:
    mov     x2, #0
1:  ldr     x3, [x0, x2]
    add     x2, x2, #64
    and     x2, x2, #(64 << 20) - 1
    subs    x1, x1, #1
    b.ne    1b
    ret

// The same within 4 KiB.
.balign 64
.global hitting
hitting:
    mov     x2, #0
1:  ldr     x3, [x0, x2]
    add     x2, x2, #64
    and     x2, x2, #4096 - 1
    subs    x1, x1, #1
    b.ne    1b
    ret

.balign 64
.global computing
computing:
    mov     x2, #0
1:  eor     x3, x3, x2
    add     x2, x2, #64
    and     x2, x2, #4096 - 1
    subs    x1, x1, #1
    b.ne    1b
    ret
