//! The string functions and the heap that every kernel is linked with.

use crate::harness::*;

#[test]
#[ignore = "needs a C compiler"]
fn the_string_functions_agree_with_plain_loops_at_every_length_and_alignment_with_c() {
    let folder = Folder::new();
    folder.write("k.c", include_str!("guests/strings.c"));
    let results = folder.measure("run k.c --cflags -fno-builtin -e instructions --no-model");
    assert_eq!(returned(&results), [0; 4]);
}

#[test]
#[ignore = "needs a C compiler"]
fn the_string_functions_and_the_heap_work_and_the_users_own_win_with_c() {
    let folder = Folder::new();
    folder.write("k.c", include_str!("guests/runtime.c"));
    for compiler in compilers() {
        let results = measure_with(&folder, compiler, "run k.c -e instructions --heap 8M");
        assert_eq!(returned(&results), [0, 0], "{compiler}");
    }
    folder.write("length.c", "#include <string.h>\nint f(char *p) { return strlen(p) + !!strchr(p, 0); }");
    folder.write("own.S", ".global strlen\nstrlen: mov x0, #41; ret");
    assert_eq!(returned(&folder.measure("run length.c --link own.S -e instructions")), [42]);
}

#[test]
#[ignore = "needs GNU's binutils for AArch64"]
fn the_users_own_malloc_wins_from_an_archive_and_serves_the_runtime_with_gnu_libraries() {
    let folder = Folder::new();
    folder.write("own.s", ".global malloc, free\nmalloc: mov x0, #0x40000000\nfree: ret");
    folder.tool("aarch64-linux-gnu-as own.s -o own.o");
    folder.tool("aarch64-linux-gnu-ar rc own.a own.o");
    folder.write("k.S", ".global copy, release\ncopy: b strdup\nrelease: b free");
    assert_eq!(returned(&folder.measure("run k.S:copy --link own.a -e instructions")), [0x4000_0000]);
}

/// Kernels that call these four functions on x1 bytes, and a set-up that makes two equal strings.
fn callers([memcmp, memmove, memset, strlen]: [&str; 4]) -> String {
    format!(
        ".global compare, move, set, length, strings
        compare: mov x2, x1; add x1, x0, #8192; b {memcmp}
        move: mov x2, x1; mov x1, x0; add x0, x0, #8; b {memmove}
        set: mov x2, x1; mov w1, #1; b {memset}
        length: b {strlen}
        strings: mov w2, #1; add x3, x0, #8192; 1: strb w2, [x0], #1; strb w2, [x3], #1; subs x1, x1, #1; b.ne 1b; ret"
    )
}

#[test]
#[ignore = "needs glibc for AArch64"]
fn the_string_functions_cost_under_twice_glibcs_whatever_else_is_linked_with_gnu_libraries() {
    let folder = Folder::new();
    let libc = folder.tool("aarch64-linux-gnu-g++ -print-file-name=libc.a").out;
    let members = ["memcmp.o", "memcpy_advsimd.o", "memset_generic.o", "strlen_asimd.o"];
    folder.tool(&format!("aarch64-linux-gnu-ar x {} {}", libc.trim(), members.join(" ")));
    folder.write("ours.S", callers(["memcmp", "memmove", "memset", "strlen"]));
    folder.write("glibc.S", callers(["memcmp", "__memmove_simd", "__memset_generic", "__strlen_asimd"]));
    folder.write("other.rs", "#![no_std]\n#[no_mangle] pub extern \"C\" fn other() {}");
    let instructions = |files: &str| {
        let line = format!("sweep {files} --setup strings -p x1=7,100,4K -e instructions");
        counts(&folder.measure(&line), "INST_RETIRED")
    };
    let ours = instructions("ours.S");
    let glibc = instructions(&format!("glibc.S --link {}", members.join(" --link ")));
    assert!(ours.iter().zip(&glibc).all(|(ours, glibc)| *ours <= 2 * glibc), "{ours:?} against {glibc:?}");
    assert_eq!(instructions("ours.S --link other.rs"), ours);
}

/// Each allocates x1 blocks in turn, of 1 MiB, 2 MiB and so on, and returns how many it got.
const LARGER_IN_C: &str = "#include <stdlib.h>
    int larger(void *region, long most) {
        for (long count = 0; count < most; count++) {
            char *volatile block = malloc((count + 1) << 20);
            if (!block) return count;
            free(block);
        }
        return most;
    }";
const LARGER_IN_RUST: &str = "#![no_std]\nextern crate alloc;
    #[no_mangle] pub extern \"C\" fn larger(_: usize, most: usize) -> usize {
        let fits = |count: &usize| {
            let mut block = alloc::vec::Vec::<u8>::new();
            core::hint::black_box(&mut block).try_reserve_exact(count << 20).is_ok()
        };
        (1..=most).take_while(fits).count()
    }";

#[test]
#[ignore = "needs a C compiler"]
fn freed_blocks_merge_and_an_allocation_that_fails_gets_a_note_with_c() {
    let folder = Folder::new();
    folder.write("k.c", LARGER_IN_C).write("k.rs", LARGER_IN_RUST);
    let roomy = folder.measure("run k.c k.rs -p x1=63 -e instructions");
    assert_eq!(returned(&roomy), [63, 63]);
    assert!(!roomy.to_string().contains("allocation"), "{roomy:#}");
    let full = folder.measure("run k.c k.rs -p x1=63 --heap 8M -e instructions");
    assert_eq!(returned(&full), [7, 7]);
    for result in full["results"].as_array().unwrap() {
        assert!(result["notes"].to_string().contains("an allocation failed"), "{result:#}");
    }
}

#[test]
fn all_of_the_largest_heap_can_be_written() {
    let source = ".global k\nk: str x30, [sp, #-16]!; mov x0, #1023 << 20; bl malloc; mov x1, #1023; mov x2, #0
        1: ldr x3, [x0, #64]; add x2, x2, x3; add x2, x2, #1; str x1, [x0, #64]; add x0, x0, #256, lsl 12; subs x1, x1, #1; b.ne 1b
        mov x0, x2; ldr x30, [sp], #16; ret";
    let results = Folder::new().write("k.S", source).measure("run k.S --heap 1G --repeat 2 -e instructions");
    assert_eq!(returned(&results), [1023]);
}
