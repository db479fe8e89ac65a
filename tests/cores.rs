//! Core files, the L3, each core's own events, and `probe`.

use crate::harness::*;
use baremeter_model::profile::{Profile, built_in_names};
use fastrand::Rng;
use serde_json::{Value, json};

#[test]
fn an_event_keeps_the_key_that_it_was_asked_for_by_and_means_each_cores_own() {
    let folder = Folder::new();
    let events = "-e r4,0xa2,l3d_cache_refill_rd,L3D_WS_MODE,0x81";
    let results = folder.measure(&format!("run loads --cpu cortex-a55 {events} --log a55.log"));
    let keys: Vec<_> = results["results"][0]["events"].as_object().unwrap().keys().collect();
    assert_eq!(keys, ["L1D_CACHE", "0xa2", "L3D_CACHE_REFILL_RD", "L3D_WS_MODE", "0x81"]);
    assert_eq!(counts(&results, "0xa2"), counts(&results, "L3D_CACHE_REFILL_RD"));
    folder.write("e.toml", "[loads]\nL3D_CACHE_REFILL_RD = { min = 1 }\n0xa2 = 'L3D_CACHE_REFILL_RD'");
    folder.run("check a55.log --expect e.toml").exits(0, "2 of 2");
    folder
        .run(&format!("run loads {events}"))
        .ok()
        .prints("L3D_WS_MODE is unsupported (we know of no event of that name on neoverse-n2)");
    let listed = folder.measure("events --cpu cortex-a55 stall_frontend_tlb");
    assert_eq!(
        (&listed["events"][0]["number"], listed["events"].as_array().unwrap().len()),
        (&json!("0xe2"), 1)
    );
    folder.run("run -e L3D_WS_MOD").exits(2, "did you mean L3D_WS_MODE?");
}

#[test]
fn an_l3_serves_what_fits_in_it_and_a_core_without_one_says_so() {
    let events = ["L2D_CACHE_REFILL", "L3D_CACHE", "L3D_CACHE_REFILL", "LL_CACHE_RD", "LL_CACHE_MISS_RD"];
    let chase = |options: &str| {
        let line = format!(
            "run chase --l1d 4K:4 --l2 16K:8 --prefetch off --cache warm -e {} {options}",
            events.join(",")
        );
        run(&format!("{line} --format json")).ok().json()
    };
    // 1024 lines go round an LRU cache of 256, so each misses. The pages stay in the TLB.
    assert_eq!(first(&chase("--l3 128K:16 -p size=64K"), events), [1024, 1024, 0, 1024, 0]);
    assert_eq!(first(&chase("--l3 32K:16 -p size=64K"), events), [1024; 5]);
    let without = chase("-p size=64K");
    assert_eq!(first(&without, ["LL_CACHE_RD", "LL_CACHE_MISS_RD"]), [1024; 2]);
    assert_eq!(without["results"][0]["events"]["L3D_CACHE"]["reason"], "the modelled core has no L3");
    // A cold sample starts with an empty L3 too.
    assert!(
        counts(
            &measure("run chase --cpu cortex-a76 --prefetch off -e l3d_cache_refill --repeat 2"),
            "L3D_CACHE_REFILL"
        )[0] >= 256
    );
}

#[test]
fn a_core_file_names_the_core_and_a_gate_sees_a_changed_figure() {
    let folder = Folder::new();
    let file = "\u{feff}name = \"my-core\"\r\nL1D = { size = \"32K\", ways = 2, replacement = \"FIFO\" }\r\n";
    let results =
        folder.write("my core.toml", file).measure("run write_eviction --cpu 'my core.toml' --log a.log");
    assert_eq!(
        (&results["results"][0]["cpu"], counts(&results, "L1D_CACHE_WB")[0]),
        (&json!("my-core"), 180)
    );
    folder
        .write("b.toml", file.replace("FIFO", "lru"))
        .run("run write_eviction --cpu b.toml --log b.log")
        .ok();
    folder.run("diff a.log b.log --fail-on 'instructions>+1%'").exits(2, "figures");
    folder
        .write("c.toml", "\nl2.ways = 17")
        .run("run --cpu c.toml")
        .exits(2, "c.toml:2: l2.ways: expected a whole number from 1 to 16");
    folder.run("run --cpu b.toml --no-model").exits(2, "a core file is for the model");
    folder.run("run --cpu absent.toml").exits(2, "cannot read absent.toml");
}

#[test]
fn the_smallest_and_the_largest_figures_that_a_file_may_have_run() {
    let folder = Folder::new();
    for (size, ways, entries, latency) in [("64", 1, 1, 1), ("2M", 16, 128, 10_000)] {
        let mut file = format!(
            "midr = 0\nitlb.entries = {entries}\ndtlb.entries = {entries}\nmemory.latency = {latency}\n"
        );
        file += &format!(
            "l2_tlb = {{ entries = {ways}, ways = {ways} }}\nl1i = {{ size = '{size}', ways = {ways} }}\n"
        );
        for level in ["l1d", "l2", "l3"] {
            file += &format!(
                "{level} = {{ size = '{size}', ways = {ways}, latency = {latency}, replacement = 'plru' }}\n"
            );
        }
        let results =
            folder.write("core.toml", file).measure("run stores --cpu core.toml -e l1d_cache,cycles");
        assert_eq!(counts(&results, "L1D_CACHE"), [52]);
    }
}

/// The figures of a core whose levels each at least double in size.
fn random_core(seed: u64) -> Value {
    let mut random = Rng::with_seed(seed);
    let mut core = json!({"line": 64, "l3": false, "dtlb": {"entries": random.u64(4..=96)}});
    let mut least = 8 << 10;
    let levels = random.usize(2..=3);
    for (name, latencies) in [("l1d", 2..6), ("l2", 8..25), ("l3", 30..80)].into_iter().take(levels) {
        let ways = *random.choice(&[1, 2, 3, 4, 4, 5, 6, 8, 8, 11, 12, 16]).unwrap();
        let size = (0..).map(|bits| (ways * 64) << bits).find(|&size: &u64| size >= least).unwrap()
            << random.u8(..2);
        let replacement = random.choice(["lru", "plru", "fifo", "random"]).unwrap();
        core[name] =
            json!({"size": size, "ways": ways, "replacement": replacement, "latency": random.u64(latencies)});
        least = 2 * size;
    }
    core
}

fn probe_recovers(seeds: std::ops::Range<u64>) {
    for core in seeds.map(random_core) {
        let folder = Folder::new();
        let found = &folder
            .write("core.toml", toml::to_string(&core).unwrap())
            .measure("probe --cpu core.toml")["probed"][0];
        let context = format!("{core:#}\n{found:#}");
        assert!(["line", "dtlb"].iter().all(|key| found[key] == core[key]), "{context}");
        for level in ["l1d", "l2", "l3"].into_iter().filter(|level| core[level] != found[level]) {
            assert!(["size", "ways"].iter().all(|key| found[level][key] == core[level][key]), "{context}");
            let [real, probed] =
                [&core, found].map(|figures| figures[level]["latency"].as_u64().expect(&context));
            assert!(real.abs_diff(probed) <= 1, "{context}");
        }
        let ways = core["l1d"]["ways"].as_u64().unwrap();
        let policy = &core["l1d"]["replacement"];
        let is_like_lru = ways == 1 || (policy == "plru" && (ways == 2 || !ways.is_power_of_two()));
        assert_eq!(
            found["l1d"]["replacement"],
            if is_like_lru { json!("lru") } else { policy.clone() },
            "{context}"
        );
    }
}

#[test]
fn probe_recovers_a_random_core() {
    probe_recovers(0..1);
}

#[test]
#[ignore = "takes minutes"]
fn probe_recovers_twenty_random_cores_at_length() {
    probe_recovers(1..21);
}

fn a_probed_file_gives_the_same_counts(cpu: &str) {
    let folder = Folder::new();
    let shown = folder.run(&format!("probe --cpu {cpu} --write core.toml")).ok().out;
    assert!(!shown.contains("could not tell"), "{shown}");
    let [built_in, probed] = [cpu, "core.toml"].map(|cpu| folder.measure(&format!("run --cpu {cpu}")));
    // Each figure is spelt out, and is the one that the base has.
    let file = folder.read("core.toml");
    let base = Profile::named(cpu).unwrap();
    for key in [
        "l1d.size",
        "l1d.ways",
        "l1d.replacement",
        "l1d.latency",
        "l2.size",
        "l2.ways",
        "l2.latency",
        "l3",
        "dtlb.entries",
    ] {
        assert!(file.contains(&format!("\n{key}")), "{key} in {file}");
    }
    let own = Profile::from_text(&file).unwrap();
    assert_eq!((own.l1d, own.l2, own.l3, own.dtlb), (base.l1d, base.l2, base.l3, base.dtlb), "{cpu}");
    for event in ["L1D_CACHE_REFILL", "L1D_CACHE_WB"] {
        assert_eq!(counts(&built_in, event), counts(&probed, event), "{event} of {cpu}");
    }
}

#[test]
fn a_probed_file_gives_the_same_counts_as_its_core() {
    a_probed_file_gives_the_same_counts("cortex-a55");
}

#[test]
#[ignore = "takes minutes"]
fn each_built_in_cores_probed_file_gives_the_same_counts_at_length() {
    for name in built_in_names() {
        a_probed_file_gives_the_same_counts(name);
    }
}

#[test]
fn probe_refuses_an_emulator_with_no_caches_and_a_file_of_the_users() {
    run("probe --no-model").exits(3, "there is nothing to probe");
    Folder::new()
        .write("core.toml", "name = 'mine'")
        .run("probe --write core.toml")
        .exits(2, "may hold your changes");
}

#[test]
fn the_128_events_with_the_longest_names_are_taken_in_one_run() {
    let mut names: Vec<&str> = baremeter_protocol::event::EventKey::names().collect();
    names.sort_by_key(|name| (usize::MAX - name.len(), *name));
    names.dedup();
    let results = measure(&format!("run stores -e instructions,{}", names[..127].join(",")));
    assert_eq!(results["results"][0]["events"].as_object().unwrap().len(), 128);
    assert_eq!(counts(&results, "INST_RETIRED"), [98]);
}
