// The kernels behind the golden counts. Each takes the big test region in x0.
// They use only Armv8.0 and no PRFM, so that every core and every QEMU counts them alike.
.global scatter, stream, compute, calls

// Loads all over 4 MiB, with a store and a branch that depend on a random bit.
scatter:
    mov     x1, #3000
    mov     x2, #1
1:  eor     x2, x2, x2, lsl 13
    eor     x2, x2, x2, lsr 7
    eor     x2, x2, x2, lsl 17
    and     x3, x2, #(4 << 20) - 8
    ldr     x4, [x0, x3]
    tbz     x2, #40, 2f
    str     x2, [x0, x3]
2:  subs    x1, x1, #1
    b.ne    1b
    ret

// Copies 96 KiB from an address that is not aligned, which trains the prefetcher and starts write streaming.
stream:
    add     x1, x0, #0x100, lsl 12
    add     x1, x1, #3
    mov     x2, #3072
1:  ldp     q0, q1, [x1], #32
    stp     q0, q1, [x0], #32
    subs    x2, x2, #1
    b.ne    1b
    ret

// One instruction of each class that the timing model knows.
compute:
    mov     x1, #200
    mov     x2, #12345
    fmov    d0, #1.5
    movi    v2.16b, #3
1:  mul     x3, x2, x1
    udiv    x4, x3, x1
    add     x2, x2, x4, lsr 9
    fmadd   d1, d0, d0, d0
    fdiv    d1, d1, d0
    mla     v3.4s, v2.4s, v2.4s
    aese    v4.16b, v2.16b
    fmov    x5, d1
2:  ldaxr   x6, [x0]
    stlxr   w7, x5, [x0]
    cbnz    w7, 2b
    dmb     ish
    subs    x1, x1, #1
    b.ne    1b
    ret

// Calls three functions in turn through a table, each with a frame and a variable.
calls:
    stp     x29, x30, [sp, #-16]!
    mov     x1, #300
    adrp    x2, table
    add     x2, x2, :lo12:table
    mov     x3, #0
1:  ldr     x4, [x2, x3, lsl 3]
    blr     x4
    add     x3, x3, #1
    cmp     x3, #3
    csel    x3, x3, xzr, lo
    subs    x1, x1, #1
    b.ne    1b
    ldp     x29, x30, [sp], #16
    ret

.irp number, 0, 1, 2
.balign 256
callee\number:
    str     x1, [sp, #-16]!
    adrp    x5, total
    ldr     x6, [x5, :lo12:total]
    add     x6, x6, #\number
    str     x6, [x5, :lo12:total]
    ldr     x1, [sp], #16
    ret
.endr

.section .rodata
.balign 8
table: .quad callee0, callee1, callee2

.data
.balign 8
total: .quad 1
