//! `--html` and `--flamegraph`.

use crate::{changes::two_logs, harness::*};
use serde_json::{Value, json};

/// `<script>` has 20 instructions and `small` has 2.
const KERNEL: &str = r#"
.global top
top: mov x9, x30
     bl "<script>"  // </td><img src=x>
     bl small
     ret x9
"<script>": .rept 19; nop; .endr; ret
small: nop; ret
"#;

/// It stands before the page's own script, and notes what goes wrong.
const WATCH: &str = "<script>
const errors = [];
for (const kind of ['error', 'securitypolicyviolation']) addEventListener(kind, () => errors.push(kind), true);
</script>";

/// It uses the page as a reader would, and puts what it has seen in the page's place.
const USE: &str = "<script>
const click = (element) => element.dispatchEvent(new MouseEvent('click', { bubbles: true }));
const named = (selector, text) => [...document.querySelectorAll(selector)].findLast((own) => own.textContent === text);
const heading = named('th', 'function');
const names = () => [...heading.closest('table').tBodies[0].rows].map((row) => row.cells[heading.cellIndex].textContent);
const orders = [names()];
for (const text of ['function', 'inclusive']) { click(named('th', text)); orders.push(names()); }
const share = (name) => {
  const frame = named('.frame text', name).parentElement;
  const width = (own) => own.querySelector('rect').width.baseVal.value;
  return frame.style.display ? 0 : Math.round((26 * width(frame)) / width(frame.parentElement));
};
const shares = () => ['top', '<script>', 'small'].map(share);
const widths = [shares()];
for (const name of ['small', 'all']) { click(named('.frame text', name)); widths.push(shares()); }
const fits = document.documentElement.scrollWidth <= innerWidth;
const images = document.images.length;
addEventListener('load', () => { document.body.textContent = JSON.stringify({ errors, orders, widths, fits, images }); });
</script>";

#[test]
#[ignore = "needs Debian's chromium"]
fn the_page_loads_sorts_zooms_and_shows_names_as_text_with_chromium() {
    let folder = Folder::new();
    folder.write("k.S", KERNEL).run("annotate k.S -e instructions --html page.html").ok();
    let page = folder.read("page.html");
    folder.write(
        "used.html",
        page.replace("<body>", &format!("<body>{WATCH}")).replace("</body>", &format!("{USE}</body>")),
    );
    let options = "--headless --no-sandbox --disable-gpu --disable-background-networking --no-first-run";
    let dom = folder
        .tool(&format!(
            "chromium {options} --user-data-dir=profile --window-size=500,800 --dump-dom used.html"
        ))
        .out;
    let seen = dom.split_once("<body>").unwrap().1.split_once("</body>").unwrap().0;
    let seen: Value = serde_json::from_str(&seen.replace("&lt;", "<").replace("&gt;", ">"))
        .unwrap_or_else(|_| panic!("{seen}"));
    let expected = json!({
        "errors": [],
        "orders": [["<script>", "top", "small"], ["<script>", "small", "top"], ["top", "<script>", "small"]],
        "widths": [[26, 20, 2], [26, 0, 26], [26, 20, 2]],
        "fits": true,
        "images": 0,
    });
    assert_eq!(seen, expected);
}

#[test]
fn a_flame_graph_is_xml_with_a_frame_for_each_function_and_its_source() {
    let folder = Folder::new();
    folder.write("k.S", KERNEL).run("annotate k.S -e instructions --flamegraph f.svg").ok();
    let text = folder.read("f.svg");
    let svg = roxmltree::Document::parse(&text).unwrap();
    let tips: Vec<_> =
        svg.descendants().filter(|node| node.has_tag_name("title")).filter_map(|node| node.text()).collect();
    let expected = [("all", 26, 100.0), ("top", 26, 100.0), ("<script>", 20, 76.9), ("small", 2, 7.7)];
    assert_eq!(
        tips,
        expected.map(|(name, count, share)| format!("{name}: {count} INST_RETIRED ({share:.1}%)"))
    );
    assert!(text.contains("not measured on silicon"));
    folder.run("annotate k.S --flamegraph k.S").exits(2, "would be overwritten");
}

#[test]
fn every_command_writes_a_page_that_names_its_source() {
    let folder = two_logs();
    let guest = ".global _start\n_start: bl count\nldr x0, =0x84000008; smc #0\ncount: nop; ret\n";
    folder.assemble("guest", guest, 0x4020_0000, &[]);
    for (line, status, parts) in [
        (
            "run stores -e l1d_cache,bus_cycles",
            0,
            ["<td class=\"number\">52</td>", "BUS_CYCLES is unsupported"],
        ),
        ("sweep chase -p size=4K..16K", 0, ["<svg", "chase size=16384"]),
        (
            "diff before.log after.log",
            1,
            ["größer: 301 INST_RETIRED (97.4%), +100", "größer: 201 INST_RETIRED"],
        ),
        ("emulate guest --by data", 0, ["count: 2 INST_RETIRED", "<h3>Data</h3>"]),
    ] {
        folder.run(&format!("{line} --html page.html")).exits(status, "");
        let page = folder.read("page.html");
        assert!(
            parts.iter().chain(&["not measured on silicon"]).all(|part| page.contains(part)),
            "{line}: {page}"
        );
    }
    folder.run("diff before.log after.log --html after.log").exits(2, "would be overwritten");
}
