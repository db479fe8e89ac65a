// Functions whose instructions can be counted by hand.
.macro function name
.global \name
.type \name, %function
\name:
.endm

// 1 + 5 * 2 + 1 = 12.
function countdown
    mov     x1, #5
1:  subs    x1, x1, #1
    b.ne    1b
    ret

// 1 + 12.
function tail_call
    b       countdown

// 6 * x0 + 2.
function recurse
    cbz     x0, 1f
    stp     x29, x30, [sp, #-16]!
    sub     x0, x0, #1
    bl      recurse
    ldp     x29, x30, [sp], #16
1:  ret

// With the 4 of each `pong` inside it, 10 * x0 + 2. Every call of it returns to the same place. It is local.
.type ping, %function
ping:
    cbz     x0, 1f
    stp     x29, x30, [sp, #-16]!
    sub     x0, x0, #1
    bl      pong
    ldp     x29, x30, [sp], #16
1:  ret

function pong
    stp     x29, x30, [sp, #-16]!
    bl      ping
    ldp     x29, x30, [sp], #16
    ret

.section .note.GNU-stack, "", %progbits
