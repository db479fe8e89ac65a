/* The loader, at the offsets that it has in the UEFI application. `cli/src/boards/application.rs` puts the
   headers before it and the firmware behind it. No page is both writable and executable. */

ENTRY(efi_main)

SECTIONS
{
    . = 4096;
    .text : { *(.text .text.*) }

    .data : ALIGN(4096) { *(.rodata .rodata.*) *(.got) *(.data .data.*) }
    .rela.dyn : { *(.rela .rela.*) }
    /* The linker insists on these, and nothing reads them. */
    .dynamic : { *(.dynamic) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .hash : { *(.hash) }
    .gnu.hash : { *(.gnu.hash) }
    .bss (NOLOAD) : { *(.bss .bss.*) }

    /* The boot arguments as a C string in one page, and then the Image. */
    . = ALIGN(4096);
    __arguments = .;
    __image = . + 4096;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment .interp) }
}
