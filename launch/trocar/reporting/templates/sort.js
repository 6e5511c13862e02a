// Numbers within a cell count by their size, as in "[96, 64]" and "resnet101".
const pieces = (text) => text.split(/((?:(?<![\w-])-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)/);
function compare(a, b) {
  for (let i = 0; i < Math.min(a.length, b.length); i++) {
    const order = i % 2 ? a[i] - b[i] : a[i].localeCompare(b[i]);
    if (order) return order;
  }
  return a.length - b.length;
}
function sortBy(header, order) {
  const table = header.closest("table");
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);
  const rows = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    const text = cell.dataset.value ?? cell.textContent.trim().replace(/^\+/, "");
    return { row, text, key: pieces(text) };
  });
  const sign = order === "ascending" ? 1 : -1;
  // Empty cells go last in either direction.
  rows.sort((a, b) => (a.text && b.text ? sign * compare(a.key, b.key) : !a.text - !b.text));
  table.tBodies[0].append(...rows.map(({ row }) => row));
}
function makeSortable(within) {
  for (const header of within.querySelectorAll("table.sortable th")) {
    const reversed = { ascending: "descending", descending: "ascending" };
    const sort = () =>
      sortBy(header, reversed[header.getAttribute("aria-sort")] ?? header.dataset.first ?? "ascending");
    header.tabIndex = 0;
    header.addEventListener("click", sort);
    header.addEventListener("keydown", (event) => event.key === "Enter" && sort());
  }
}
makeSortable(document);
