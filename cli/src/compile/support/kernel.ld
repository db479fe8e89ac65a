/* A user's kernel. script.rs defines the names in capitals, and fills in the comments in capitals. */

SECTIONS
{
    . = CODE;
    .text : {
        LONG(0xd65f03c0) /* ret: the empty kernel, in a line of its own */
        . = ALIGN(64);
        /* THE KERNELS' SECTIONS */
        /* A plain .text is kept or dropped whole, so it comes behind what its unused parts would move. */
        *(.text.*)
        *(.text)
    }
    .rodata : { *(.rodata .rodata.*) *(.gcc_except_table .gcc_except_table.*) }
    /* OTHER READ-ONLY SECTIONS */

    /* With room for the code that calls the constructors. */
    . = MAX(DATA, ALIGN(. + 64K, 2M));
    __baremeter_data = .;
    .data : { *(.data .data.*) *(.got) }
    /* OTHER WRITABLE SECTIONS */
    .tdata : { *(.tdata .tdata.*) }
    .tbss : { *(.tbss .tbss.*) }
    /* The linker gives .tbss no room, since each thread would get a copy. start_up.rs places ours. */
    . += SIZEOF(.tbss) + ALIGNOF(.tbss) + THREAD_ROOM;
    .bss : { *(.bss .bss.* COMMON) }
    /* Last, since a library brings its constructors even to a kernel that calls none of it. */
    .init_array : {
        *(.baremeter_constructor)
        KEEP(*(.preinit_array))
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*)))
        KEEP(*(.init_array .ctors .ctors.*))
    }

    __baremeter_heap_start = HEAP;
    __baremeter_heap_end = HEAP + HEAP_SIZE;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .sframe .note.* .comment .fini_array .fini_array.* .dtors .dtors.*) }
}
