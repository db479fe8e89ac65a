//! Our event tables against the data that Arm publishes.

use crate::harness::needed;
use baremeter_pmu::{
    cpu::{KNOWN, Midr},
    event::{Event, TABLE},
};
use baremeter_protocol::event::EventKey;
use serde_json::Value;
use std::{collections::BTreeMap, fs, path::Path};

fn arm(name: &str) -> Value {
    serde_json::from_slice(
        &fs::read(Path::new(&needed("BAREMETER_DATA")).join(format!("arm-pmu-data/{name}.json"))).unwrap(),
    )
    .unwrap()
}

fn events(file: &Value) -> BTreeMap<u16, Option<&str>> {
    file["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|event| Some((event["code"].as_u64()? as u16, event["name"].as_str())))
        .collect()
}

#[test]
#[ignore = "needs BAREMETER_DATA"]
fn every_name_has_arms_number_with_data() {
    let common = arm("common_armv9");
    let common = events(&common);
    for info in TABLE.iter() {
        assert_eq!(common[&info.event.0], Some(info.name));
    }
}

#[test]
#[ignore = "needs BAREMETER_DATA"]
fn every_core_has_exactly_arms_events_with_data() {
    let files = fs::read_dir(Path::new(&needed("BAREMETER_DATA")).join("arm-pmu-data")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        names.filter(|name| name.starts_with("cortex") || name.starts_with("neoverse")).count(),
        KNOWN.len()
    );
    for cpu in KNOWN {
        let file = arm(cpu.name);
        assert_eq!(file["cpuid"], format!("0x41{:03x}", cpu.part));
        let ours: Vec<u16> = (0..=u16::MAX).filter(|&number| cpu.implements(Event(number))).collect();
        assert_eq!(ours, events(&file).into_keys().collect::<Vec<_>>(), "{}", cpu.name);
        let midr = Midr(0x410f_0000 | cpu.part << 4);
        for (number, name) in events(&file).into_iter().filter_map(|(number, name)| Some((number, name?))) {
            assert_eq!(name.parse::<EventKey>().unwrap().on(midr), Some(Event(number)), "{name} of {midr}");
            assert_eq!(EventKey::naming(Event(number), midr).to_string(), name);
        }
    }
}
