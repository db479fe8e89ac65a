/* The firmware is linked where its page tables put it, whatever address it was loaded at.
   The boot stub reaches everything relative to the PC until those tables are on. */

ENTRY(_start)

SECTIONS
{
    . = 0xffff000000000000; /* hw::memory::IMAGE */
    __image_start = .;

    .head : { KEEP(*(.text.head)) __head_end = .; }

    /* Mapped a second time for kernels, so it shares no page with the harness. It comes first so
       that its place in the caches stays the same as the harness grows. */
    .kernels : ALIGN(4096) {
        __kernels_start = .;
        KEEP(*(.kernels.first))
        *(.kernels)
        __kernels_end = .;
    }

    /* All that the harness runs while a sample is counted. The model may ignore the code behind these two. */
    .window : ALIGN(4096) { *(.text.vectors) *(.text.window) }
    .program_vectors : ALIGN(4096) { *(.text.program_vectors) }
    .text : ALIGN(4096) { *(.text .text.*) }
    .vector_state : { *(.vector_state) }
    .rodata : ALIGN(4096) { __rodata_start = .; *(.rodata .rodata.*) *(.got) }
    .data : ALIGN(4096) { __data_start = .; *(.data .data.*) __data_end = .; }

    /* Page-aligned, so that invalidating it by line never drops a byte of .data. */
    .bss (NOLOAD) : ALIGN(4096) {
        /* The boot stub leaves the heap alone: it needs no zeros, and is used only with the caches on. */
        *(.bss.heap)
        . = ALIGN(4096);
        __bss_start = .;
        *(.bss.tables)
        __variables_start = .;
        *(.bss .bss.*)
        __variables_end = .;
        . = ALIGN(4096);
        __stack_guard = .;
        . += 4096 + 32K; /* hw::memory::STACK_SIZE */
        __image_end = .;
    }

    __image_size = __image_end - __image_start;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}

ASSERT(_start == __image_start, "the Image header must come first")
ASSERT(__head_end - __image_start <= 4096, "the boot stub must fit the one page that is identity-mapped")
ASSERT(ADDR(.text) == 0xffff000000004000, "hypercall::UNCOUNTED_CODE must be where .text starts")
