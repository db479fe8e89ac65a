//! We count the code that the user's own build gives.

use crate::harness::*;
use baremeter_setup::rust::{HARD_FLOAT, Toolchain, cargo};
use std::{fs, os::unix::fs::symlink};

/// Compilers expand all three calls in place, unless they are told that there is no C library.
const BUILT_INS: &str = "#include <math.h>\n#include <stdlib.h>\n#include <string.h>
    long sum(const char *bytes) {
        long total = 0;
        for (int at = 1; at < 900; at += 9) { int word; memcpy(&word, bytes + at, 4); total += abs(word) + fabs(word); }
        return total;
    }";

pub const PANIC_HANDLER: &str = "#[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { loop {} }";

fn manifest(name: &str, rest: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n{rest}\n")
}

fn instructions(results: &serde_json::Value) -> Vec<i64> {
    counts(results, "INST_RETIRED")
}

/// The command that users of this compiler would type.
fn own_command(compiler: &str) -> String {
    if compiler == "clang" {
        "clang --target=aarch64-linux-gnu -O2".into()
    } else {
        format!("{compiler} -O2")
    }
}

/// Builds the folder's package as its user would, and returns the archive's path.
fn own_archive(folder: &Folder, name: &str, flags: &[&str]) -> String {
    let mut build = Toolchain::find().unwrap().target(HARD_FLOAT).unwrap().cargo("build", flags);
    folder.execute(build.args(["--release", "--target-dir", "own"])).ok();
    format!("own/{HARD_FLOAT}/release/lib{name}.a")
}

#[test]
#[ignore = "needs glibc's headers for AArch64"]
fn c_counts_as_the_compilers_own_object_and_assembly_do_with_c_with_gnu_libraries() {
    let folder = Folder::new();
    folder.write("k.c", BUILT_INS);
    for compiler in compilers() {
        folder.tool(&format!("{} -c k.c -o own.o", own_command(compiler)));
        folder.tool(&format!("{} -g -S k.c -o own.s", own_command(compiler)));
        let found = instructions(&measure_with(&folder, compiler, "run k.c own.o own.s -e instructions"));
        assert_eq!(found, [found[1]; 3], "{compiler}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_compiler_is_known_by_what_it_says_and_not_by_its_name_with_c() {
    let folder = Folder::new();
    folder.write("k.c", "int seven(void) { return 7; }");
    for compiler in compilers() {
        fs::remove_file(folder.path("cc")).ok();
        symlink(which::which(compiler).unwrap(), folder.path("cc")).unwrap();
        let results = measure_with(&folder, "./cc", "run k.c --cflags '-DN=1 -I/a/folder' -e instructions");
        let built = results["results"][0]["built"].as_str().unwrap();
        assert_eq!(returned(&results), [7]);
        assert!(built.starts_with(if compiler == "clang" { "clang " } else { "gcc " }), "{built}");
        assert!(built.ends_with(" -O2 -DN=1"), "{built}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn verbose_prints_each_command_and_a_built_in_has_no_compiler_with_c() {
    let folder = Folder::new();
    let ran = folder.write("k.c", "void k(void) {}").run("run -v k.c stores k.c --format json").ok();
    for part in [" -O2 ", "--gc-sections", "qemu-system-aarch64"] {
        assert!(ran.err.contains(part), "{part}: {}", ran.err);
    }
    let results = ran.json();
    assert_eq!([0, 1, 2].map(|index| results["results"][index]["built"].is_string()), [true, false, true]);
}

/// One load, or eight and their shifts where the target wants accesses aligned.
const UNALIGNED: &str = "#![no_std]
    #[no_mangle] pub unsafe extern \"C\" fn load(word: *const u64) -> u64 { word.read_unaligned() }";

#[test]
fn rust_may_load_unaligned_unless_the_package_names_a_target_that_may_not() {
    let folder = Folder::new();
    folder.write("Cargo.toml", manifest("k", "")).write("src/lib.rs", UNALIGNED);
    assert_eq!(counts(&folder.measure("run src/lib.rs . -e l1d_cache"), "L1D_CACHE"), [1, 1]);
    folder.write(".cargo/config.toml", format!("build.target = '{HARD_FLOAT}'"));
    assert_eq!(counts(&folder.measure("run . -e l1d_cache"), "L1D_CACHE"), [8]);
}

#[test]
fn a_package_gets_its_rustflags_from_wherever_cargo_would() {
    let folder = Folder::new();
    let source = "#![no_std]\n#[no_mangle] pub extern \"C\" fn has_lse() -> u32 { cfg!(target_feature = \"lse\").into() }";
    folder.write("k/Cargo.toml", manifest("k", "")).write("k/src/lib.rs", source);
    let line = "run k -e instructions --format json";
    assert_eq!(returned(&folder.run(line).ok().json()), [0]);
    let from_environment = folder.command(line).env("RUSTFLAGS", "-Ctarget-feature=+lse").output().unwrap();
    assert_eq!(returned(&Ran::from(from_environment).ok().json()), [1]);
    for table in ["build", "target.aarch64-unknown-none", "target.'cfg(target_arch = \"aarch64\")'"] {
        folder.write("k/.cargo/config.toml", format!("[{table}]\nrustflags = ['-Ctarget-cpu=neoverse-n1']"));
        let results = folder.run(line).ok().json();
        assert_eq!(returned(&results), [1], "{table}");
        assert!(results["results"][0]["built"].to_string().contains("target-cpu=neoverse-n1"), "{results:#}");
    }
}

#[test]
fn a_workspaces_member_has_its_lto_and_is_not_built_twice() {
    let folder = Folder::new();
    let workspace = "[workspace]\nmembers = ['app', 'step']\nresolver = '2'\npackage.version = '1.0.0'
        [workspace.dependencies]\nstep = { path = 'step' }\n[profile.release]\n";
    let app = "[package]\nname = 'app'\nversion.workspace = true\nedition = '2021'\n[dependencies]\nstep.workspace = true\n";
    let source = "#![no_std]\n#[no_mangle] pub extern \"C\" fn walk(_: usize, steps: u64) -> u64 { (0..steps).fold(0, step::step) }";
    folder.write("step/Cargo.toml", manifest("step", ""));
    // It calls another function, or the compiler would offer it for inlining by itself.
    let step = "#![no_std]\n#[inline(never)] fn rare(at: u64) -> u64 { core::hint::black_box(at) }
        pub fn step(at: u64, by: u64) -> u64 { if by == 1 << 40 { rare(at) + 1 } else { at ^ by } }";
    folder.write("step/src/lib.rs", step);
    folder.write("app/Cargo.toml", app).write("app/src/lib.rs", source);
    let line = "run app -p x1=100 -e br_return_spec --format json";
    for (lto, returns) in [("false", 100), ("true", 0), ("'thin'", 0)] {
        folder.write("Cargo.toml", format!("{workspace}lto = {lto}"));
        assert_eq!(
            counts(&folder.run(line).exits(0, "Compiling app").json(), "BR_RETURN_SPEC"),
            [returns],
            "{lto}"
        );
        let again = folder.run(&format!("{line} -v")).ok();
        assert!(!again.err.contains("Compiling") && !again.err.contains("staticlib"), "{}", again.err);
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn each_function_of_a_cpp_file_is_measured_under_a_name_that_no_position_decides_with_c() {
    let folder = Folder::new();
    let source =
        "int edge_operator(int *p) { return *p; }\nnamespace scale { int scale(int *p) { return *p * 2; } }";
    let results = folder.write("names.cpp", source).measure("run names.cpp -e instructions");
    assert_eq!([0, 1].map(|index| &results["results"][index]["kernel"]), ["edge_operator", "scale::scale"]);

    let overload = |kind: &str, nops: u32| {
        format!("void work({kind} *) {{ asm volatile(\".rept {nops}; nop; .endr\"); }}\n")
    };
    for (log, source) in [
        ("before", overload("long", 10)),
        ("both", overload("long", 10) + &overload("char", 70)),
        ("worse", overload("char", 10) + &overload("long", 70)),
    ] {
        folder.write("k.cpp", source).run(&format!("run k.cpp -e instructions --log {log}")).ok();
    }
    folder.run("diff before worse --fail-on 'instructions>+1%'").exits(1, "");
    folder.run("diff both worse --fail-on 'instructions>+1%'").exits(1, "").prints("+600.0%");
}

/// The folder of a crate that the folder's package depends on.
pub fn dependency(folder: &Folder, name: &str) -> String {
    let metadata = folder.execute(cargo().args(["metadata", "--format-version=1"])).ok().json();
    let package =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == name).unwrap();
    package["manifest_path"].as_str().unwrap().replace("/Cargo.toml", "")
}

#[track_caller]
fn assert_within_one_percent(ours: &serde_json::Value, own: &serde_json::Value) {
    assert_eq!(returned(ours), returned(own));
    for (ours, own) in instructions(ours).into_iter().zip(instructions(own)) {
        println!("{ours} instructions, and {own} in its own build");
        assert!(own > 10_000 && 100 * (ours - own).abs() <= own, "{ours} against {own}");
    }
}

#[test]
#[ignore = "needs BAREMETER_FETCH and glibc's headers for AArch64"]
fn lz4_xxhash_and_zlib_count_as_their_own_objects_do_with_crates_with_c_with_gnu_libraries() {
    let folder = Folder::new();
    folder
        .write("Cargo.toml", manifest("k", "[dependencies]\nlz4-sys = '1.11'\nlibz-sys = '1.1'"))
        .write("src/lib.rs", "");
    let lz4 = dependency(&folder, "lz4-sys") + "/liblz4/lib";
    let zlib = dependency(&folder, "libz-sys") + "/src/zlib";
    let source = "#include \"lz4.h\"\n#include \"xxhash.h\"\n#include \"zlib.h\"
        enum { SIZE = 64 << 10 };
        void text(char *plain) { for (unsigned i = 0; i < SIZE; i++) plain[i] = i * i >> 13 & 7; }
        int lz4(char *plain) { return LZ4_compress_default(plain, plain + SIZE, SIZE, 2 * SIZE); }
        int xxhash(char *plain) { return XXH64(plain, SIZE, 0); }
        int zlib(Bytef *plain) { uLongf size = 2 * SIZE; return compress(plain + SIZE, &size, plain, SIZE) + size; }";
    folder.write("k.c", source);
    let mut files = vec![format!("{lz4}/lz4.c"), format!("{lz4}/xxhash.c")];
    files.extend(
        ["compress", "deflate", "trees", "adler32", "crc32", "zutil"].map(|name| format!("{zlib}/{name}.c")),
    );
    let includes = format!("-I{lz4} -I{zlib}");
    let links = |files: &[String]| files.iter().map(|file| format!(" --link '{file}'")).collect::<String>();
    let objects: Vec<String> =
        files.iter().map(|file| file.rsplit('/').next().unwrap().replace(".c", ".o")).collect();
    for compiler in compilers() {
        folder.tool(&format!("{} {includes} -c k.c {}", own_command(compiler), files.join(" ")));
        let measure = |kernel: &str, files: &[String]| {
            let line =
                format!("run {kernel}{} --cflags '{includes}' --setup text -e instructions", links(files));
            measure_with(&folder, compiler, &line)
        };
        assert_within_one_percent(&measure("k.c", &files), &measure("k.o", &objects));
    }
}

#[test]
#[ignore = "needs BAREMETER_FETCH"]
fn three_crates_count_as_their_own_archive_does_with_crates() {
    let folder = Folder::new();
    let rest = "[lib]\ncrate-type = ['staticlib']\n[profile.release]\nlto = true\n[dependencies]\ncrc = '3'
        adler2 = { version = '2', default-features = false }\nmemchr = { version = '2', default-features = false }";
    let source = "#![no_std]\ntype Text = [u8; 1 << 16];
        #[no_mangle] pub extern \"C\" fn text(text: &mut Text) { for (i, byte) in text.iter_mut().enumerate() { *byte = (i * i >> 13) as u8 & 7; } }
        #[no_mangle] pub extern \"C\" fn crc(text: &Text) -> u32 { crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(text) }
        #[no_mangle] pub extern \"C\" fn adler(text: &Text) -> u32 { adler2::adler32_slice(text) }
        #[no_mangle] pub extern \"C\" fn search(text: &Text) -> usize { memchr::memmem::find_iter(text, &[1, 2, 3]).count() }";
    folder.write("Cargo.toml", manifest("k", rest)).write("src/lib.rs", format!("{source}\n{PANIC_HANDLER}"));
    let archive = own_archive(&folder, "k", &["-Ctarget-feature=-strict-align"]);
    let measure = |file: &str| {
        folder.measure(&format!("run {file}:crc {file}:adler {file}:search --setup text -e instructions"))
    };
    let own = measure(&archive);
    assert_within_one_percent(&measure("."), &own);
    // As a plain library, of which we have to make the archive.
    folder.write("Cargo.toml", manifest("k", &rest.replace("staticlib", "lib"))).write("src/lib.rs", source);
    assert_within_one_percent(&measure("."), &own);
}
