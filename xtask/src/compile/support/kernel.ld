/* A user's kernel. CODE and DATA come from the firmware's layout. */

SECTIONS
{
    . = CODE;
    .text : {
        LONG(0xd65f03c0) /* ret: the empty kernel, in the same page as the rest and a line of its own */
        . = ALIGN(64);
        *(.text .text.*)
    }
    .rodata : { *(.rodata .rodata.*) }

    . = DATA;
    .data : { *(.data .data.*) *(.got) }
    .bss : { *(.bss .bss.* COMMON) }

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.* .comment) }
}
