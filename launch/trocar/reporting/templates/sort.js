for (const header of document.querySelectorAll("table.sortable th")) {
  const sort = () => {
    const table = header.closest("table");
    const reversed = { ascending: "descending", descending: "ascending" };
    const order = reversed[header.getAttribute("aria-sort")] ?? header.dataset.first ?? "ascending";
    const sign = order === "ascending" ? 1 : -1;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    const text = (row) => {
      const cell = row.cells[header.cellIndex];
      return cell.dataset.value ?? cell.textContent.trim();
    };
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [text(first), text(second)];
      // Empty cells go last in either direction.
      if (!a || !b) return !a - !b;
      return sign * (parseFloat(a) - parseFloat(b) || a.localeCompare(b));
    });
    table.tBodies[0].append(...rows);
  };
  header.tabIndex = 0;
  header.addEventListener("click", sort);
  header.addEventListener("keydown", (event) => event.key === "Enter" && sort());
}
