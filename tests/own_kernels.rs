//! Snippets, and kernels in C, assembly and Rust.

use crate::harness::*;

/// A function in the manner of Arm's page: a volatile counter around `body`.
fn like_arms(name: &str, count: u32, body: &str) -> String {
    format!(
        "void {name}()\r\n{{\r\n  for (volatile unsigned int i = 0; i < {count}; i++) {{ {body} }}\r\n}}\r\n"
    )
}

fn store_to(base: &str) -> String {
    format!("*(volatile unsigned int*) ({base} + (i*64)) = 0xDEADBEEF;")
}

#[test]
#[ignore = "needs a C compiler"]
fn arms_loops_in_c_count_as_the_built_ins_do_with_c() {
    let folder = Folder::new();
    let store = store_to("0x3C0000000");
    let read = like_arms("read_access", 30, "char *value = (char *)0x3C0000000 + (i*64);");
    let streams = [
        "0x3C0000000",
        "0x180000000",
        "0x200000000",
        "0x2C0000000",
        "0x1C0000000",
        "0x100000000",
        "0x40000000",
        "0x380000000",
    ];
    folder.write(
        "a.c",
        format!("\u{feff}{}{read}{}", like_arms("stores", 10, &store), like_arms("write_access", 30, &store)),
    );
    folder.write("-b c.C", like_arms("write_access", 30, &streams.map(store_to).concat()));
    for compiler in compilers() {
        let results = measure_with(&folder, compiler, "run a.c './-b c.C:write_access' -e @l1d");
        assert_eq!(counts(&results, "L1D_CACHE_REFILL"), [11, 1, 31, 241], "{compiler}");
        assert_eq!(counts(&results, "L1D_CACHE_WB"), [0, 0, 0, 120], "{compiler}");
        assert_eq!(counts(&results, "L1D_CACHE"), [52, 122, 152, 572], "{compiler}");
        assert_eq!(results["results"][3]["kernel"], "_b_c:write_access");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn statics_helpers_memcpy_floats_and_neon_work_with_c() {
    let folder = Folder::new();
    folder.write("all.c", include_str!("guests/features.c"));
    for compiler in compilers() {
        for options in ["--el 0 --cflags=-DANSWER=42", "--el 1 --cflags '-O0 -DANSWER=\"6 * 7\"'"] {
            let results = measure_with(
                &folder,
                compiler,
                &format!("run all.c -p x1=42 --repeat 3 -e instructions {options}"),
            );
            assert_eq!(results["results"].as_array().unwrap().len(), 1, "static helpers are no kernels");
        }
    }
    folder.run("run all.c -p x1=41 --cflags=-DANSWER=42").exits(3, "error: check+0x");
    folder.run("run all.c").exits(2, "ANSWER");
    folder.run("run all.c:chek --cflags=-DANSWER=42").exits(2, "did you mean check?");
    folder
        .write("big.c", "char a[1 << 30]; void f(void) { a[1]++; }")
        .run("run big.c")
        .exits(2, "the limit is 768M");
}

#[test]
fn rust_kernels_have_statics_floats_and_panics() {
    let folder = Folder::new();
    let source = "#![no_std]
        static mut TABLE: [f32; 300] = [1.5; 300];
        #[no_mangle] pub unsafe extern \"C\" fn check(region: *mut [f32; 300], index: usize) {
            *region = TABLE;
            TABLE[0] = 0.0;
            assert!((*region).iter().sum::<f32>() * (*region)[index] == 675.0);
        }";
    folder.write("k.rs", source).measure("run k.rs -p x1=299 --el 0");
    folder.run("run k.rs -p x1=300").exits(3, "a Rust panic");
    folder.write("k.rs", "pub fn hidden() {}").run("run k.rs").exits(2, "no_mangle");
    folder.write("k.rs", "\nfn f() -> u8 { \"\" }").run("run k.rs").exits(2, "k.rs:2:");
}

#[test]
fn a_snippet_is_per_copy_whatever_it_takes_to_set_up() {
    let events = ["INST_RETIRED", "L1D_CACHE", "L1D_CACHE_REFILL"];
    assert_eq!(first(&measure("run --asm 'ldr x1, [x0]; add x2, x2, #1'"), events), [2, 1, 0]);
    let walk = "run --asm 'ldr x30, [x3]\nadd x3, x3, x1' --init 'add x3, x0, #4096; str xzr, [x0]' --unroll 40 --cache cold -p x1=16";
    assert_eq!(events.map(|event| values(&measure(walk), event)[0]), [2.0, 1.0, 0.25]);
}

#[test]
fn an_empty_kernel_gives_0_for_every_event() {
    let folder = Folder::new();
    folder.write("empty.S", "\u{feff}.global empty\r\nempty: ret\r\n");
    for options in ["--el 0", "--el 1", "--cache warm"] {
        let results = folder.measure(&format!("run empty.S -e @l1d,@l1i,@l2,@tlb,@cycles {options}"));
        let events = results["results"][0]["events"].as_object().unwrap();
        assert!(events.values().all(|reading| reading["value"] == 0), "{options}: {events:#?}");
    }
}

#[test]
fn a_compile_error_is_the_compilers_own_and_exits_2() {
    let folder = Folder::new();
    folder
        .write("k.S", ".global k\nk:\n  ldr x99, [x0]\n")
        .run("run k.S")
        .exits(2, "k.S:3:")
        .exits(2, "ldr x99, [x0]");
    folder.write("k.S", ".global k\nk: b elsewhere").run("run k.S").exits(2, "undefined symbol: elsewhere");
    folder.write("k.S", "k: ret").run("run k.S").exits(2, ".global");
    assert_eq!(
        run("run --asm 'nop; frob x1'").exits(2, "unrecognized instruction").err.matches("frob").count(),
        1
    );
    run("run missing.c").exits(2, "cannot read missing.c");
    run("run kernel.py").exits(2, "ends in .c, .S or .rs");
}

#[test]
fn a_fault_gives_its_cause_address_and_place() {
    let folder = Folder::new();
    folder.write("k.S", "helper: nop\nstr x0, [x1]\nret\n.global k\nk: b helper");
    for el in [0, 1] {
        folder
            .run(&format!("run k.S -p x1=0x3c4000000 --el {el} --core 1"))
            .exits(3, "helper+0x4: data abort on a write at 0x3c4000000: nothing is mapped");
    }
    run("run --asm 'nop; str x1, [x0], #64; udf #1'")
        .exits(3, "instruction 3 `udf #1` of --asm (+0x8), copy 1: undefined instruction");
    run("run --asm 'svc #0; nop' --el 0").exits(3, "instruction 1 `svc #0` of --asm (+0x0), copy 1: SVC");
    run("run --asm 'br x0'").exits(3, "instruction abort at 0x3c0000000: permission denied");
    run("run --asm '1: str x0, [sp, #-64]!; b 1b'").exits(3, "data abort on a write at 0x1ffbffc0");
}

#[test]
fn a_kernel_that_clobbers_every_register_cannot_hurt_the_harness() {
    let folder = Folder::new();
    let clobber: String = (0..30).map(|n| format!("mov x{n}, #-1\n")).collect();
    folder.write("k.S", format!(".global k\nk: ldr x1, [x0]\n{clobber}mov sp, x0\nmovi v8.16b, #1\nret"));
    for el in [0, 1] {
        let results = folder.measure(&format!("run k.S stores --cache warm --repeat 3 --el {el}"));
        assert_eq!(
            (counts(&results, "INST_RETIRED"), counts(&results, "L1D_CACHE")),
            (vec![33, 98], vec![1, 52])
        );
    }
}

#[test]
fn megabytes_of_code_arrive_whole_through_the_initrd_and_without_one() {
    let folder = Folder::new();
    for (length, options) in [(3 << 20, ""), (1 << 20, "--no-model"), (40_000, "--entry-el 3")] {
        let hash = hashing_kernel(&folder, &noise(length));
        assert_eq!(returned(&folder.measure(&format!("run sum.S -e instructions {options}"))), [hash]);
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn any_section_is_placed_by_its_flags_and_constructors_run_first_with_c() {
    let folder = Folder::new();
    folder.write(
        "k.c",
        r#"__attribute__((section(".tables"))) const unsigned table[8] = {[0 ... 7] = 0x12345678};
        __attribute__((section("counters"))) int count = 5;
        __attribute__((section("fast"), noinline)) static int twice(int x) { return 2 * x; }
        static int lines;
        __thread int mine = 1000; __thread long zeroed;
        __attribute__((constructor(200))) static void second(void) { lines *= 10; }
        __attribute__((constructor(101))) static void first(void) { lines = 10; }
        unsigned look(void *p, long i) { return table[i]; }
        int touch(volatile char *p) { for (int i = 0; i < lines; i++) p[i * 64]; return lines; }
        int rest(void) { return twice(++count) + mine++ + zeroed++; }"#,
    );
    for compiler in compilers() {
        let results = measure_with(
            &folder,
            compiler,
            "run k.c:look k.c:touch k.c:rest -e instructions,l1d_cache_refill --repeat 2",
        );
        assert_eq!(returned(&results), [0x1234_5678, 100, 1012], "{compiler}");
        // ADRP, ADD and LDR; and the lines, with the variable's own.
        assert_eq!(
            (counts(&results, "INST_RETIRED")[0], counts(&results, "L1D_CACHE_REFILL")[1]),
            (3, 100 + 1)
        );
    }
    folder
        .write("k.S", ".section .both, \"awx\"\n.global f\nf: ret")
        .run("run k.S")
        .exits(2, "both writable and executable");
}

#[test]
#[ignore = "needs a C compiler"]
fn assembly_is_preprocessed_with_its_headers_and_flags_with_c() {
    let folder = Folder::new();
    folder.write("include/entry.h", "#define ENTRY(name) .global name; name:\r\n#define FAST 1\r\n");
    let source = "\u{feff}#include \"entry.h\"\nENTRY(pick)\n#if FAST\nldr x1, [x0]\n#else\nldr x1, [x0]; ldr x1, [x0]\n#endif\nmov x0, #N\nret\n";
    folder.write("k.S", source).write("bad.S", "#include \"entry.h\"\nENTRY(f)\nldr x99, [x0]\n");
    for compiler in compilers() {
        let results = measure_with(&folder, compiler, "run k.S --cflags '-Iinclude -DN=9' -e l1d_cache_rd");
        assert_eq!((counts(&results, "L1D_CACHE_RD"), returned(&results)), (vec![1], vec![9]));
    }
    folder.run("run bad.S --cflags -Iinclude").exits(2, "bad.S:3:");
}

#[test]
fn assembly_with_no_directive_needs_no_c_compiler_and_no_directive_is_ignored() {
    let folder = Folder::new();
    let without_c = |line| Ran::from(folder.command(line).env("BAREMETER_CC", "absent").output().unwrap());
    folder
        .write("k.S", "# if in doubt, return\n.global f\nf: ret")
        .write("k.s", "#if 0\n#endif\n.global f\nf: ret");
    without_c("run k.S -e instructions").ok();
    without_c("run k.s").exits(2, "absent is not a program");
    run("run --asm '#ifdef A\nnop\n#endif'").exits(2, "not preprocessed");
}

#[test]
fn kernels_of_one_name_in_files_of_one_name_get_names_of_their_own() {
    let folder = Folder::new();
    for path in ["a/k.S", "b/k.S", "c/k.S"] {
        folder.write(path, ".global f, stores\nf: nop\nstores: ret");
    }
    let results = folder.measure("run a/k.S b/k.S:f c/k.S:f stores -e instructions");
    let names: Vec<_> =
        results["results"].as_array().unwrap().iter().map(|result| &result["kernel"]).collect();
    assert_eq!(names, ["a.k:f", "k:stores", "b.k:f", "c.k:f", "stores"]);
}
