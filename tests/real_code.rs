//! Code as people have it: several files, C++, objects, archives and Cargo packages.

use crate::{
    builds::{PANIC_HANDLER, dependency},
    harness::*,
};

#[test]
#[ignore = "needs a C compiler"]
fn several_files_link_and_only_what_is_reached_must_be_defined_with_c() {
    let folder = Folder::new();
    folder.write("lib.h", "int helper(int); int absent(void);");
    folder.write(
        "k.c",
        "#include \"lib.h\"\nint good(void) { return helper(4); } int bad(void) { return absent(); }",
    );
    folder.write(
        "lib.c",
        "#include \"lib.h\"\nint helper(int x) { return x * x; } int (*unused)(void) = absent;",
    );
    folder.run("run k.c:good --link lib.c --link ./lib.c --link k.c --returns 16 -e instructions").ok();
    folder
        .run("run k.c:good --link lib.c --returns 15 -e instructions")
        .exits(1, "expected 15, but it returned 16");
    folder.run("run k.c --link lib.c").exits(2, "undefined symbol: absent").exits(2, "k.c:(bad)");
    folder
        .write("again.c", "int helper(int x) { return 0; }")
        .run("run k.c:good --link lib.c --link again.c")
        .exits(2, "duplicate symbol: helper");
    folder.write("x.o", "not an object").run("run x.o").exits(2, "x.o: it is not an ELF object");
}

#[test]
#[ignore = "needs a C compiler"]
fn static_data_may_be_large_and_the_kernel_sees_what_the_set_up_left_with_c() {
    let folder = Folder::new();
    let source = "#include <stdlib.h>
        static const volatile char constants[3 << 20] = {[(3 << 20) - 1] = 1};
        static volatile char given[SIZE / 8] = {[SIZE / 8 - 1] = 2}, zeros[SIZE];
        static char *block;
        void fill(char *region) { zeros[SIZE - 1] += 4; *(block = malloc(40 << 20)) = 8; *region += 16; }
        int sum(char *region) { return constants[(3 << 20) - 1] + given[SIZE / 8 - 1]++ + zeros[SIZE - 1]++ + *block + *region; }";
    folder.write("k.c", source);
    // The second does not fit below the stack.
    for size in [32 << 20, 256 << 20] {
        let line =
            format!("run k.c --setup fill --cflags -DSIZE={size} -e instructions --repeat 2 --no-model");
        assert_eq!(returned(&folder.measure(&line)), [31]);
    }
    folder
        .run("run k.c --setup fill --cflags -DSIZE=8 --no-model --qemu-arg=-m --qemu-arg=128M")
        .exits(3, "MiB of RAM");
}

#[test]
#[ignore = "needs g++ for AArch64"]
fn cpp_has_its_algorithms_containers_and_global_objects_with_gnu_libraries() {
    let folder = Folder::new();
    let source = "#include <algorithm>\n#include <cmath>\n#include <map>\n#include <string>\n#include <vector>
        namespace demo {
        std::vector<unsigned> numbers(1000);
        void shuffle() { unsigned random = 1; for (auto &n : numbers) n = random = random * 1103515245 + 12345; }
        int sort() { std::sort(numbers.begin(), numbers.end()); return std::is_sorted(numbers.begin(), numbers.end()); }
        }
        int words() { std::map<std::string, int> all; for (int i = 0; i < 99; i++) all[std::string(20, 'x') + std::to_string(i % 50)]++; return all.size(); }
        extern \"C\" int sine(void *, long x) { return 1000 * std::sin(x); }";
    folder.write("k.cpp", source);
    for compiler in compilers() {
        let results = measure_with(
            &folder,
            compiler,
            "run k.cpp --setup demo::shuffle -p x1=1 -e instructions --cache warm",
        );
        // The kernels come in the order in which the compiler has put them.
        let mut answers = returned(&results);
        answers.sort();
        assert_eq!(answers, [1, 50, 841], "{compiler}");
        assert_eq!(
            (&results["results"][0]["kernel"], &results["results"][0]["notes"][0]),
            (&"demo::sort".into(), &serde_json::Value::Null)
        );
    }
}

#[test]
#[ignore = "needs glibc for AArch64"]
fn two_of_glibcs_memcpys_are_compared_from_an_object_and_from_the_archive_with_gnu_libraries() {
    let folder = Folder::new();
    let libc = folder.tool("aarch64-linux-gnu-g++ -print-file-name=libc.a").out;
    folder.tool(&format!("aarch64-linux-gnu-ar x {} memcpy_generic.o", libc.trim()));
    let kernels = format!("memcpy_generic.o:__memcpy_generic {}:__memcpy_simd", libc.trim());
    let results = folder.measure(&format!(
        "sweep {kernels} -p x1=src,src+3 -p x2=16..4M:x512 -e mem_access_wr --returns dst"
    ));
    // At 4 MiB, one stores 16 bytes at a time, with a little to spare at the ends. The other stores 32
    // from byte 16 on, so every second store falls on two lines.
    let stores = counts(&results, "MEM_ACCESS_WR");
    assert!(
        stores.len() == 12
            && (stores[2] - (4 << 20) / 16).abs() < 8
            && (stores[8] - (4 << 20) / 64 * 3).abs() < 8,
        "{stores:?}"
    );
}

const PACKAGE: &str = "[package]\nname = 'my-kernels'\nversion = '1.0.0'\nedition = '2021'\n";

#[test]
fn a_cargo_package_has_its_dependencies_features_and_alloc() {
    let folder = Folder::new();
    folder.write("dep/Cargo.toml", PACKAGE.replace("my-kernels", "dep"));
    folder.write("dep/src/lib.rs", "#![no_std]\n#[no_mangle] pub fn seven() -> usize { 7 }");
    let source = "#![no_std]\nextern crate alloc;
        #[no_mangle] pub extern \"C\" fn answer(_: usize, n: usize) -> usize {
            let all: alloc::collections::BTreeSet<_> = (0..n).map(|i| alloc::format!(\"{}\", i % 30)).collect();
            all.len() + dep::seven() + if cfg!(feature = \"more\") { 100 } else { 0 }
        }";
    let manifest = format!("{PACKAGE}[features]\nmore = []\n[dependencies]\ndep = {{ path = '../dep' }}\n");
    folder.write("k/Cargo.toml", &manifest).write("k/src/lib.rs", source);
    assert_eq!(returned(&folder.measure("run k -p x1=500 -e instructions")), [37]);
    // As a library for C would be, with a panic handler of its own.
    folder.write("k/Cargo.toml", manifest + "[lib]\ncrate-type = ['staticlib']");
    folder.write("k/src/lib.rs", format!("{source}\n{PANIC_HANDLER}"));
    assert_eq!(
        returned(&folder.measure("run k/Cargo.toml:answer --features more -p x1=5 -e instructions")),
        [112]
    );
    folder.write("dep/src/lib.rs", "").run("run dep").exits(2, "must be no_std");
}

#[test]
#[ignore = "needs BAREMETER_FETCH"]
fn a_package_that_depends_on_crc_returns_the_hosts_crc_with_crates() {
    let folder = Folder::new();
    let source = "#![no_std]\nextern crate alloc;
        #[no_mangle] pub extern \"C\" fn checksum(_: usize, n: usize) -> u32 {
            crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&(0..n).map(|i| i as u8).collect::<alloc::vec::Vec<_>>())
        }";
    folder.write("Cargo.toml", format!("{PACKAGE}[dependencies]\ncrc = '3'")).write("src/lib.rs", source);
    let expected =
        crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&(0..5000).map(|i| i as u8).collect::<Vec<_>>());
    folder.run(&format!("run . -p x1=5000 --returns {expected}")).ok();
}

#[test]
#[ignore = "needs BAREMETER_FETCH and a C compiler"]
fn lz4_decompresses_what_its_set_up_compressed_with_crates_with_c() {
    let folder = Folder::new();
    folder.write("Cargo.toml", format!("{PACKAGE}[dependencies]\nlz4-sys = '1.11'")).write("src/lib.rs", "");
    let lz4 = dependency(&folder, "lz4-sys") + "/liblz4/lib";
    let source = "#include \"lz4.h\"
        enum { SIZE = 256 << 10 };
        static char plain[SIZE], packed[LZ4_COMPRESSBOUND(SIZE)];
        static int length;
        void compress(void) {
            for (unsigned i = 0; i < SIZE; i++) plain[i] = i * i >> 13 & 7;
            length = LZ4_compress_default(plain, packed, SIZE, sizeof packed);
        }
        int decompress(char *region) { return LZ4_decompress_safe(packed, region, length, SIZE); }";
    folder.write("k.c", source);
    let line = format!(
        "run k.c:decompress --link '{lz4}/lz4.c' --cflags \"-I'{lz4}'\" --returns 256K -e instructions"
    );
    let [modelled, stock] = ["", "--no-model"]
        .map(|target| counts(&folder.measure(&format!("{line} --setup compress {target}")), "INST_RETIRED"));
    assert!(modelled == stock && modelled[0] > (256 << 10) / 64, "{modelled:?} {stock:?}");
    folder.run(&line).exits(1, "expected 262144");
}
