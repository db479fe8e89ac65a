// The functions of <string.h> whose cost matters most. They work on 16 bytes or more at a time, as a
// tuned C library's do, and use only Armv8.0. None reads from a page that its arguments do not reach.

.arch armv8-a+simd

// Each has a section of its own, so that the linker can drop it. `alias` is a second name.
.macro function name, alias
    .section .text.\name, "ax"
    .balign 64
    .irp symbol, \name, \alias
    .ifnb \symbol
    .global \symbol
    .type \symbol, %function
\symbol:
    .endif
    .endr
.endm

// Turns a vector of bytes that are all ones or all zeros into \to, with four bits for each of them.
.macro nibbles to, vector
    shrn    v\vector\().8b, v\vector\().8h, #4
    fmov    \to, d\vector
.endm

// Turns such a value, which is not 0, into the index of its first byte that is set.
.macro first_index register
    rbit    \register, \register
    clz     \register, \register
    lsr     \register, \register, #2
.endm

// x0 to, x1 from, x2 size. Short blocks are loaded whole before any store, as a head and a tail that may overlap.
function memmove, memcpy
    add     x4, x1, x2
    add     x5, x0, x2
    cmp     x2, #32
    b.hi    4f
    cmp     x2, #16
    b.lo    1f
    ldr     q0, [x1]
    ldur    q1, [x4, #-16]
    str     q0, [x0]
    stur    q1, [x5, #-16]
    ret
1:  tbz     x2, #3, 2f
    ldr     x6, [x1]
    ldur    x7, [x4, #-8]
    str     x6, [x0]
    stur    x7, [x5, #-8]
    ret
2:  tbz     x2, #2, 3f
    ldr     w6, [x1]
    ldur    w7, [x4, #-4]
    str     w6, [x0]
    stur    w7, [x5, #-4]
    ret
3:  cbz     x2, 9f
    lsr     x2, x2, #1                  // The first, the middle and the last of up to three bytes.
    ldrb    w6, [x1]
    ldrb    w7, [x1, x2]
    ldurb   w8, [x4, #-1]
    strb    w6, [x0]
    strb    w7, [x0, x2]
    sturb   w8, [x5, #-1]
9:  ret

4:  ldp     q4, q5, [x1]
    ldp     q6, q7, [x4, #-32]
    cmp     x2, #64
    b.ls    8f
    sub     x6, x0, x1
    cmp     x6, x2
    b.lo    6f                          // The destination starts within the source.
    // Forwards, from the first aligned place in the head until the tail is near.
    add     x3, x0, #32
    and     x3, x3, #-16
    sub     x1, x3, x6
    ldp     q16, q17, [x4, #-64]
    sub     x2, x5, x3
    subs    x2, x2, #64
    b.ls    51f
5:  ldp     q2, q3, [x1, #32]
    ldp     q0, q1, [x1], #64
    stp     q0, q1, [x3]
    stp     q2, q3, [x3, #32]
    add     x3, x3, #64
    subs    x2, x2, #64
    b.hi    5b
51: stp     q16, q17, [x5, #-64]
    b       8f
    // Backwards, likewise.
6:  sub     x3, x5, #17
    and     x3, x3, #-16
    sub     x4, x3, x6
    ldp     q16, q17, [x1, #32]
    sub     x2, x3, x0
    subs    x2, x2, #64
    b.ls    71f
7:  ldp     q2, q3, [x4, #-32]
    ldp     q0, q1, [x4, #-64]!
    stp     q2, q3, [x3, #-32]
    stp     q0, q1, [x3, #-64]!
    subs    x2, x2, #64
    b.hi    7b
71: stp     q16, q17, [x0, #32]
8:  stp     q4, q5, [x0]
    stp     q6, q7, [x5, #-32]
    ret

// x0 to, w1 value, x2 size.
function memset
    dup     v0.16b, w1
    add     x5, x0, x2
    cmp     x2, #16
    b.lo    3f
    str     q0, [x0]
    stur    q0, [x5, #-16]
    cmp     x2, #32
    b.ls    9f
    str     q0, [x0, #16]
    stur    q0, [x5, #-32]
    cmp     x2, #64
    b.ls    9f
    add     x3, x0, #32
    and     x3, x3, #-16
    sub     x2, x5, x3
    subs    x2, x2, #64
    b.ls    2f
1:  stp     q0, q0, [x3]
    stp     q0, q0, [x3, #32]
    add     x3, x3, #64
    subs    x2, x2, #64
    b.hi    1b
2:  stp     q0, q0, [x5, #-64]
    ret
3:  tbz     x2, #3, 4f
    str     d0, [x0]
    stur    d0, [x5, #-8]
    ret
4:  tbz     x2, #2, 5f
    str     s0, [x0]
    stur    s0, [x5, #-4]
    ret
5:  cbz     x2, 9f
    lsr     x2, x2, #1
    strb    w1, [x0]
    strb    w1, [x0, x2]
    sturb   w1, [x5, #-1]
9:  ret

// x0 left, x1 right, x2 size.
function memcmp, bcmp
    cmp     x2, #8
    b.lo    6f
    subs    x2, x2, #32
    b.ls    3f
1:  ldp     q0, q1, [x0], #32
    ldp     q2, q3, [x1], #32
    eor     v0.16b, v0.16b, v2.16b
    eor     v1.16b, v1.16b, v3.16b
    umaxp   v0.16b, v0.16b, v1.16b
    umaxp   v0.16b, v0.16b, v0.16b
    fmov    x3, d0
    cbnz    x3, 2f
    subs    x2, x2, #32
    b.hi    1b
    b       3f
2:  sub     x0, x0, #32                 // The difference is in these 32 bytes.
    sub     x1, x1, #32
    mov     x2, #0
3:  adds    x2, x2, #(32 - 8)           // Word by word. The last may overlap what was equal.
    b.le    41f
4:  ldr     x3, [x0], #8
    ldr     x4, [x1], #8
    cmp     x3, x4
    b.ne    5f
    subs    x2, x2, #8
    b.gt    4b
41: ldr     x3, [x0, x2]
    ldr     x4, [x1, x2]
5:  rev     x3, x3                      // So that the first byte weighs most.
    rev     x4, x4
    cmp     x3, x4
    cset    w0, ne
    cneg    w0, w0, lo
    ret
6:  tbz     x2, #2, 7f
    sub     x2, x2, #4
    ldr     w3, [x0]
    ldr     w4, [x1]
    ldr     w5, [x0, x2]
    ldr     w6, [x1, x2]
    orr     x3, x3, x5, lsl #32
    orr     x4, x4, x6, lsl #32
    b       5b
7:  mov     w3, #0
    cbz     x2, 9f
8:  ldrb    w3, [x0], #1
    ldrb    w4, [x1], #1
    subs    w3, w3, w4
    b.ne    9f
    subs    x2, x2, #1
    b.ne    8b
9:  mov     w0, w3
    ret

// Finds the first byte from x0 on that the macro \match sets in v0. It goes through aligned blocks of 16 at
// x3, so it never enters another page, and leaves the byte's address in x3. With an \end, it may stop there.
.macro scan match, end
    and     x3, x0, #-16
    ldr     q0, [x3]
    \match
    nibbles x4, 0
    lsl     x5, x0, #2
    lsr     x4, x4, x5                  // Drops the bytes before x0.
    cbz     x4, 1f
    mov     x3, x0
    b       2f
1:  .ifnb \end
    add     x3, x3, #16
    cmp     x3, \end
    b.hs    3f
    ldr     q0, [x3]
    .else
    ldr     q0, [x3, #16]!
    .endif
    \match
    nibbles x4, 0
    cbz     x4, 1b
2:  first_index x4
    add     x3, x3, x4
3:
.endm

.macro match_nul
    cmeq    v0.16b, v0.16b, #0
.endm

.macro match_v1
    cmeq    v0.16b, v0.16b, v1.16b
.endm

// A byte that is the wanted one becomes 0xff, and only that or a NUL is then at least the byte itself.
.macro match_v1_or_nul
    cmeq    v2.16b, v0.16b, v1.16b
    cmhs    v0.16b, v2.16b, v0.16b
.endm

function strlen
    scan    match_nul
    sub     x0, x3, x0
    ret

function strchrnul
    dup     v1.16b, w1
    scan    match_v1_or_nul
    mov     x0, x3
    ret

// x0 bytes, w1 wanted, x2 size, which may reach past the last address.
function memchr
    cbz     x2, 9f
    dup     v1.16b, w1
    adds    x2, x0, x2
    csinv   x2, x2, xzr, cc
    scan    match_v1, x2
    cmp     x3, x2
    csel    x0, x3, xzr, lo
    ret
9:  mov     x0, #0
    ret

function memrchr
    cbz     x2, 9f
    dup     v1.16b, w1
    add     x2, x0, x2
    sub     x3, x2, #1
    and     x3, x3, #-16
    ldr     q0, [x3]
    match_v1
    nibbles x4, 0
    neg     x5, x2, lsl #2
    lsl     x4, x4, x5                  // Drops the bytes from the end on.
    lsr     x4, x4, x5
    cbnz    x4, 2f
1:  cmp     x3, x0
    b.ls    9f
    ldr     q0, [x3, #-16]!
    match_v1
    nibbles x4, 0
    cbz     x4, 1b
2:  clz     x4, x4
    add     x3, x3, #15
    sub     x3, x3, x4, lsr #2
    cmp     x3, x0
    csel    x0, x3, xzr, hs
    ret
9:  mov     x0, #0
    ret

function strcmp
    mov     x2, #-1
    b       .Lcompare_strings

// x0 left, x1 right, x2 limit. It takes 16 bytes at a time up to the nearer end of a page, and single bytes there.
function strncmp
.Lcompare_strings:
    cbz     x2, 8f
    orr     x3, x0, #-4096
    orr     x4, x1, #-4096
    cmp     x3, x4
    csel    x3, x3, x4, hi
    neg     x3, x3                      // The bytes up to that end, or up to the limit.
    cmp     x3, x2
    csel    x3, x3, x2, lo
    sub     x2, x2, x3
    subs    x3, x3, #16
    b.lo    2f
1:  ldr     q0, [x0], #16
    ldr     q1, [x1], #16
    cmeq    v1.16b, v0.16b, v1.16b
    cmtst   v0.16b, v0.16b, v1.16b      // Set where both are equal, and no NUL.
    nibbles x4, 0
    adds    x5, x4, #1
    b.ne    4f
    subs    x3, x3, #16
    b.hs    1b
2:  adds    x3, x3, #16
    b.eq    .Lcompare_strings
3:  ldrb    w4, [x0], #1
    ldrb    w5, [x1], #1
    cmp     w4, #0
    ccmp    w4, w5, #0, ne
    b.ne    5f
    subs    x3, x3, #1
    b.ne    3b
    b       .Lcompare_strings
4:  first_index x5                      // Adding 1 has set the lowest bit that was clear.
    sub     x5, x5, #16
    ldrb    w4, [x0, x5]
    ldrb    w5, [x1, x5]
5:  sub     w0, w4, w5
    ret
8:  mov     w0, #0
    ret
