// A click on a frame widens it to the whole graph. A click on the top frame shows everything again.
for (const graph of document.querySelectorAll("svg.flame")) {
  const frames = [...graph.querySelectorAll("svg.frame")].map((element) => ({
    element,
    start: parseFloat(element.getAttribute("x")),
    width: parseFloat(element.getAttribute("width")),
    top: parseFloat(element.getAttribute("y")),
  }));
  const zoomTo = (chosen) => {
    const middle = chosen.start + chosen.width / 2;
    for (const { element, start, width, top } of frames) {
      const isCaller = top < chosen.top && start < middle && middle < start + width;
      const isInside = top >= chosen.top && Math.abs(start + width / 2 - middle) < chosen.width / 2;
      element.style.display = isCaller || isInside ? "" : "none";
      element.setAttribute("x", `${isInside ? ((start - chosen.start) / chosen.width) * 100 : 0}%`);
      element.setAttribute("width", `${isInside ? (width / chosen.width) * 100 : 100}%`);
    }
  };
  for (const frame of frames) {
    frame.element.addEventListener("click", () => zoomTo(frame));
  }
}
