/* The monitor is loaded at the top of RAM, wherever that is. It has no variables, and reaches its
   own code and constants relative to the PC. */

ENTRY(_start)

SECTIONS
{
    . = 0;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    .data : { *(.data .data.* .bss .bss.*) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}

ASSERT(SIZEOF(.data) == 0, "the monitor keeps its state in the mailboxes")
