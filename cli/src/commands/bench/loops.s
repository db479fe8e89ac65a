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

// A store to the next line of the region.
.balign 64
.global storing
storing:
    mov     x2, #0
1:  str     x1, [x0, x2]
    add     x2, x2, #64
    and     x2, x2, #(64 << 20) - 1
    subs    x1, x1, #1
    b.ne    1b
    ret

// Steps the xorshift generator in x2.
.macro next_random
    eor     x2, x2, x2, lsl #13
    eor     x2, x2, x2, lsr #7
    eor     x2, x2, x2, lsl #17
.endm

// A load from anywhere in 16 MiB, which misses the TLB too.
.balign 64
.global scattered
scattered:
    mov     x2, #1
1:  next_random
    and     x3, x2, #(16 << 20) - 8
    ldr     x3, [x0, x3]
    subs    x1, x1, #1
    b.ne    1b
    ret

// Three branches that go either way, and a load that hits.
.balign 64
.global branching
branching:
    mov     x2, #1
1:  next_random
    .irp bit, 3, 17, 40
    tbz     x2, #\bit, 2f
    add     x4, x4, #1
2:
    .endr
    ldr     x3, [x0]
    subs    x1, x1, #1
    b.ne    1b
    ret
