// Sorting and filtering. Without this script the table is whole, worst first.
(() => {
  const form = document.getElementById("filters");
  if (!form) return;
  const table = document.getElementById("comparisons");
  const rows = [...table.tBodies[0].rows];
  const headers = [...table.querySelectorAll("th[data-sort]")];
  const collator = new Intl.Collator("en", { numeric: true });

  function sortBy(header) {
    const key = header.dataset.sort;
    const numeric = "numeric" in header.dataset;
    const current = header.getAttribute("aria-sort");
    const ascending = current ? current === "descending" : !numeric;
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const sorted = [...rows].sort((first, second) => {
      const [a, b] = [first.dataset[key], second.dataset[key]];
      // What was not measured comes last in either direction.
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return (numeric ? a - b : collator.compare(a, b)) * (ascending ? 1 : -1);
    });
    table.tBodies[0].replaceChildren(...sorted);
  }

  function filter() {
    const words = form.elements.text.value.toLowerCase().split(/\s+/);
    const verdict = form.elements.verdict.value;
    const env = form.elements.env?.value;
    for (const row of rows) {
      const data = row.dataset;
      const text = `${data.case} ${data.env}`.toLowerCase();
      const hasVerdict = data.verdict.startsWith(verdict); // "slower" takes in "slower in part"
      row.hidden = !(
        words.every((word) => text.includes(word)) &&
        hasVerdict &&
        (!env || data.env === env)
      );
    }
    const shown = rows.filter((row) => !row.hidden).length;
    form.querySelector("output").value = `${shown} of ${rows.length} comparisons`;
  }

  for (const header of headers) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortBy(header));
    header.append(button);
  }
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  // After Back, the browser fills the form in again without an input event.
  addEventListener("pageshow", () => setTimeout(filter));
  form.hidden = false;
  filter();
})();
