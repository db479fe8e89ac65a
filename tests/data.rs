//! Events by data, contended lines, and the causes of misses.

use crate::{
    calls::{assert_adds_up, places_of},
    harness::*,
};
use serde_json::{Value, json};

const DATA: &str = "#include <stdlib.h>
struct item { long key; char pad[48]; long value; };
volatile struct { long total; struct item items[100]; } table;
volatile long *block;
void make(void) {
    block = calloc(512, 8);
}
__attribute__((noinline)) long local(void) {
    volatile long slots[8];
    for (int i = 0; i < 70; i++) slots[i % 8] = i;
    return 0;
}
long use(volatile long *region) {
    volatile long *own = block, *second = malloc(64);
    for (int i = 0; i < 100; i++) table.items[i].key;
    for (int i = 0; i < 30; i++) table.items[i].value = 1;
    for (int i = 0; i < 50; i++) own[i] = region[8 * i];
    for (int i = 0; i < 7; i++) second[i];
    return local() + table.total;
}
";

/// The accesses of each of these pieces of data.
fn accesses<const N: usize>(results: &Value, names: [&str; N]) -> Value {
    let of = |name| {
        places_of(results)
            .iter()
            .find(|place| place["data"] == name)
            .map(|place| &place["events"]["MEM_ACCESS"])
    };
    json!(names.map(of).as_slice())
}

fn check_data(options: &str) {
    let folder = Folder::new();
    folder.write("k.c", DATA);
    for compiler in compilers() {
        let line = format!("k.c:use --setup make -e mem_access,l1d_cache_refill,cycles {options}");
        let results = measure_with(&folder, compiler, &format!("annotate {line} --by data"));
        let names = ["table.items[].key", "table.items[].value", "table.total", "[region]"];
        assert_eq!(accesses(&results, names), json!([100, 30, 1, 50]), "{results:#}");
        let names = ["block from k.c:6", "block from k.c:14", "stack of local"];
        assert_eq!(accesses(&results, names), json!([50, 7, 70]), "{results:#}");
        assert_adds_up(&results);
        assert_eq!(readings(&results), readings(&measure_with(&folder, compiler, &format!("run {line}"))));
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn accesses_go_to_fields_blocks_frames_and_regions_with_c() {
    check_data("");
}

#[test]
#[ignore = "needs a C compiler and BAREMETER_QEMU_10"]
fn so_they_do_where_the_plugin_api_shows_registers_with_c_with_qemu_10() {
    check_data(&format!("--qemu {}", needed("BAREMETER_QEMU_10")));
}

#[test]
#[ignore = "needs Debian's g++-aarch64-linux-gnu"]
fn a_programs_data_is_found_wherever_it_is_loaded_with_gnu_libraries() {
    for link in ["-static", "-pie"] {
        let folder = Folder::new();
        folder.write(
            "k.c",
            format!("{DATA}long region[400]; int main(void) {{ make(); return use(region); }}"),
        );
        folder.tool(&format!("aarch64-linux-gnu-gcc -O1 -fno-inline -g {link} k.c -o p"));
        let results = folder.measure("annotate p:use --by data -e mem_access");
        let names = ["table.items[].key", "region", "block from k.c:6", "stack of local"];
        assert_eq!(accesses(&results, names), json!([100, 50, 50, 70]), "{results:#}");
        assert_adds_up(&results);
    }
}

#[test]
fn rusts_fields_and_vectors_have_their_names() {
    let source = "use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
#[repr(C)]
pub struct Stats { hits: AtomicU64, misses: AtomicU64 }
#[no_mangle]
pub static STATS: Stats = Stats { hits: AtomicU64::new(0), misses: AtomicU64::new(0) };
#[no_mangle]
pub extern \"C\" fn work() {
    let mut items = alloc::vec::Vec::<u64>::with_capacity(40);
    for index in 0..40 {
        unsafe { items.as_mut_ptr().add(index).write_volatile(STATS.misses.load(Relaxed)) };
    }
    core::mem::forget(core::hint::black_box(items));
}";
    let results = Folder::new().write("k.rs", source).measure("annotate k.rs --by data -e mem_access");
    assert_eq!(accesses(&results, ["STATS.misses", "block from k.rs:8"]), json!([40, 40]), "{results:#}");
}

#[test]
#[ignore = "needs a C compiler"]
fn a_queues_two_ends_share_falsely_and_one_counter_truly_with_c() {
    let source = "#include <stdatomic.h>
_Alignas(64) struct { atomic_long head, tail; } queue;
_Alignas(64) atomic_long counters[8];
void ends(void *region, long rank) {
    for (long i = 0; i < 200; i++) {
        if (rank == 0) queue.head = queue.tail + 1; else queue.tail = queue.head;
    }
}
void count(void) { for (long i = 0; i < 200; i++) counters[0]++; }";
    let folder = Folder::new();
    folder.write("k.c", source);
    for compiler in compilers() {
        let line = |kernel: &str| {
            let results = measure_with(
                &folder,
                compiler,
                &format!("annotate {kernel} --together --core 0,1 --by cacheline"),
            );
            assert_adds_up(&results);
            let line = &places_of(&results)[0];
            let fields = line["fields"].as_array().unwrap().iter();
            let fields: Vec<_> =
                fields.map(|field| json!([field["data"], field["readers"], field["writers"]])).collect();
            json!([line["sharing"], fields])
        };
        assert_eq!(
            line("k.c:ends -p x1=rank"),
            json!(["false", [["queue.head", [1], [0]], ["queue.tail", [0], [1]]]])
        );
        assert_eq!(line("k.c:count"), json!(["true", [["counters[0]", [0, 1], [0, 1]]]]));
    }
    folder.run("annotate k.c:count --by cacheline").exits(2, "needs --together");
}

#[test]
fn each_refill_has_its_cause() {
    let why = |line: &str| {
        let results = Folder::new()
            .write("k.S", ".global f\nf: mov x4, x0; mov x5, x1\n1: ldr x6, [x4]; add x4, x4, x2; subs x5, x5, #1; b.ne 1b\nsubs x3, x3, #1; b.ne f; ret")
            .measure(&format!("annotate k.S {line} -e l1d_cache_refill --cpu neoverse-n1 --prefetch off"));
        let why = &results["results"][0]["why"];
        assert_eq!(why, &places_of(&results)[0]["why"]);
        ["first_touch", "capacity", "conflict", "other_core"].map(|cause| why[cause].as_i64().unwrap())
    };
    // L1D has 1024 lines in four ways of 16 KiB. These read x1 lines, x2 bytes apart, x3 times.
    assert_eq!(why("-p x1=4096 -p x2=64 -p x3=3"), [4096, 2 * 4096, 0, 0]);
    assert_eq!(why("-p x1=8 -p x2=16K -p x3=3"), [8, 0, 16, 0]);
    assert_eq!(why("-p x1=8 -p x2=16K -p x3=3 --cache warm"), [0, 0, 24, 0]);

    let shared =
        &measure("annotate sharing --together --core 0,1 --cache warm -e l1d_cache_refill")["results"][0];
    assert!(shared["why"]["other_core"].as_i64() > Some(100), "{shared:#}");
    assert_eq!(shared["why"]["other_core"], shared["events"]["L1D_CACHE_REFILL"]["value"]);

    let evicting = &measure("annotate write_eviction -e l1d_cache_wb_victim")["results"][0];
    let victims = &evicting["events"]["L1D_CACHE_WB_VICTIM"]["value"];
    assert!(victims.as_i64() > Some(0));
    assert_eq!(evicting["why"], json!({"write_back_capacity": 0, "write_back_conflict": victims}));
}
