// Sorting and filtering. Without this script the table is whole, worst first.
(() => {
  const collator = new Intl.Collator("en", { numeric: true });
  const worstFirst = new WeakMap(); // the rows of each table that has been set up

  function sort(table) {
    const { key, ascending } = choices.sort ?? {};
    const rows = [...worstFirst.get(table)];
    for (const header of table.querySelectorAll("th[data-sort]")) {
      header.removeAttribute("aria-sort");
      if (header.dataset.sort !== key) continue;
      header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      const numeric = "numeric" in header.dataset;
      rows.sort((first, second) => {
        const [a, b] = [first.dataset[key], second.dataset[key]];
        // What was not measured comes last in either direction.
        if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
        return (numeric ? a - b : collator.compare(a, b)) * (ascending ? 1 : -1);
      });
    }
    const body = table.tBodies[0];
    if (rows.some((row, index) => row !== body.children[index])) body.replaceChildren(...rows);
  }

  function filter(table, form) {
    const { text, verdict, env } = Object.fromEntries(new FormData(form));
    const words = text.toLowerCase().split(/\s+/);
    const rows = worstFirst.get(table);
    for (const row of rows) {
      const data = row.dataset;
      const names = `${data.case} ${data.env}`.toLowerCase();
      const hasVerdict = data.verdict.startsWith(verdict); // "slower" takes in "slower in part"
      row.hidden = !(
        words.every((word) => names.includes(word)) &&
        hasVerdict &&
        (!env || data.env === env)
      );
    }
    const count = `${rows.filter((row) => !row.hidden).length} of ${rows.length} comparisons`;
    form.querySelector("output").value = count;
    // Paper has no form, so it gets the filter in words.
    const active = [
      text.trim() && `name “${text.trim()}”`,
      verdict && `verdict ${verdict}`,
      env && `environment ${env}`,
    ].filter(Boolean);
    const note = document.getElementById("filtered");
    note.hidden = !active.length;
    note.textContent = `Filtered by ${active.join(", ")}: ${count}.`;
  }

  function setUp(table, form) {
    worstFirst.set(table, [...table.tBodies[0].rows]);
    for (const header of table.querySelectorAll("th[data-sort]")) {
      const button = document.createElement("button");
      // A browser repeats the header on each printed page, but leaves its buttons out.
      const onPaper = document.createElement("span");
      onPaper.className = "on-paper";
      onPaper.textContent = button.textContent = header.textContent;
      header.replaceChildren(button, onPaper);
      button.addEventListener("click", () => {
        const current = header.getAttribute("aria-sort");
        const ascending = current ? current === "descending" : !("numeric" in header.dataset);
        choose({ sort: { key: header.dataset.sort, ascending } });
        sort(table);
      });
    }
    form.addEventListener("input", () => {
      filter(table, form);
      choose({ filter: Object.fromEntries(new FormData(form)) });
    });
    form.addEventListener("submit", (event) => event.preventDefault());
    form.hidden = false;
  }

  onView(() => {
    const form = document.getElementById("filters");
    if (!form) return;
    const table = document.getElementById("comparisons");
    if (!worstFirst.has(table)) setUp(table, form);
    for (const field of form.querySelectorAll("[name]")) {
      field.value = choices.filter?.[field.name] ?? "";
      if (field.selectedIndex < 0) field.value = ""; // this baseline has no such side or verdict
    }
    sort(table);
    filter(table, form);
  });
})();
