// Fills x1 bytes of the test region with NEON stores. Whole lines in a row start write streaming,
// after which they no longer refill L1D:  baremeter run examples/fill.S -p x1=64K

.global fill
fill:
    movi    v0.16b, #0x5a
1:  stp     q0, q0, [x0], #32
    subs    x1, x1, #32
    b.gt    1b
    ret
