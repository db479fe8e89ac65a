// A click on a heading sorts its table. Numbers start with the largest, and cells that have none come last.
for (const heading of document.querySelectorAll("table.sorts th")) {
  heading.addEventListener("click", () => {
    const isNumber = heading.classList.contains("number");
    const before = heading.getAttribute("aria-sort");
    const isDescending = before ? before === "ascending" : isNumber;
    for (const other of heading.parentElement.children) {
      other.removeAttribute("aria-sort");
    }
    heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");

    const sign = isDescending ? -1 : 1;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const value = (row) => parseFloat(text(row).replace("~", ""));
    const byNumber = (one, other) =>
      isNaN(value(one)) - isNaN(value(other)) || sign * (value(one) - value(other)) || 0;
    const byText = (one, other) => sign * text(one).localeCompare(text(other), "en", { numeric: true });
    const body = heading.closest("table").tBodies[0];
    body.append(...[...body.rows].sort(isNumber ? byNumber : byText));
  });
}
