//! When results show a kernel's `x0`.

use crate::harness::*;

/// Each kernel that has its `x0` shown, with that value.
fn answers(ran: Ran) -> Vec<String> {
    let out = ran.ok().out;
    let of_result = |text: &str| {
        let value = text.split_once("  returned ")?.1.split_once(" in x0")?.0;
        Some(format!("{} {value}", text.split(' ').next()?))
    };
    let mut all: Vec<String> = out.split("\n\n").filter_map(of_result).collect();
    all.sort();
    all
}

#[test]
#[ignore = "needs a C compiler"]
fn only_integers_are_shown_and_each_in_its_own_type_with_c() {
    let folder = Folder::new();
    folder.write(
        "k.c",
        "typedef const unsigned short count; enum colour { RED, GREEN }; struct pair { long a, b; };
         int negative(void) { return -2; }
         count narrow(void *p, unsigned long n) { return n + 0xffff; }
         long wide(void) { return -5000000000; }
         enum colour choice(void) { return GREEN; }
         _Bool truth(void) { return 1; }
         void nothing(void) { __asm__ volatile(\"mov x0, #9\" ::: \"x0\"); }
         char *pointer(char *p) { return p + 8; }
         double real(void) { __asm__ volatile(\"mov x0, #9\" ::: \"x0\"); return 1.5; }
         struct pair both(void) { return (struct pair){3, 4}; }",
    );
    for compiler in compilers() {
        let ran = folder.command("run k.c -e r8 -p x1=8").env("BAREMETER_CC", compiler).output().unwrap();
        assert_eq!(
            answers(ran.into()),
            ["choice 1", "narrow 7", "negative -2", "truth 1", "wide -5000000000"]
        );
    }
    assert_eq!(
        answers(folder.run("run k.c:pointer k.c:negative -e r8 --show-x0")),
        ["negative -2", "pointer dst+8"]
    );
    folder.write("k.cc", "namespace n { short f(int *) { return -3; } void g(int *p) { *p = 1; } }");
    assert_eq!(answers(folder.run("run k.cc -e r8")), ["n::f -3"]);
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn an_object_or_an_archive_needs_debug_information_with_gnu_libraries() {
    let folder = Folder::new();
    folder.write("k.c", "int k(void) { return -2; }");
    folder.tool("aarch64-linux-gnu-gcc -O2 -c k.c -o bare.o");
    folder.tool("aarch64-linux-gnu-gcc -O2 -g -gz -c k.c -o typed.o");
    folder.tool("aarch64-linux-gnu-ar rcs typed.a typed.o");
    assert_eq!(answers(folder.run("run bare.o typed.a -e r8")), ["typed:k -2"]);
}

#[test]
fn a_function_of_rust_has_its_type_too() {
    let folder = Folder::new();
    folder.write(
        "k.rs",
        "#[no_mangle] pub extern \"C\" fn small() -> i8 { -4 }
         #[no_mangle] pub extern \"C\" fn pointer(p: *mut u8) -> *mut u8 { p.wrapping_add(1) }
         #[no_mangle] pub extern \"C\" fn nothing() {}",
    );
    assert_eq!(answers(folder.run("run k.rs -e r8")), ["small -4"]);
}

#[test]
fn assembly_and_saved_logs_have_no_types_so_the_user_must_ask() {
    let folder = Folder::new();
    folder.write("k.S", ".global k\nk: mov w0, #-1; ret");
    assert_eq!(answers(folder.run("run k.S -e r8 --log k.log")), [""; 0]);
    assert_eq!(answers(folder.run("run k.S -e r8 --returns -1")), ["k -1"]);
    assert_eq!(answers(folder.run("check k.log")), [""; 0]);
    assert_eq!(answers(folder.run("check k.log --show-x0")), ["k 4294967295"]);
    folder
        .run("check k.log --show-x0 --format table")
        .prints("k (core 0, EL1, cold) returned 4294967295 in x0");
    assert_eq!(returned(&folder.measure("check k.log")), [u32::MAX]);
}
