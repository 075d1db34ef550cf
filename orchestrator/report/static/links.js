// A link to a case unfolds it, in browsers that do not do so themselves.
(() => {
  function reveal(hash) {
    const target = document.getElementById(hash.slice(1));
    const fold = target?.closest("details");
    if (fold && !fold.open) {
      fold.open = true;
      target.scrollIntoView();
    }
  }
  addEventListener("hashchange", () => reveal(location.hash));
  addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
  reveal(location.hash);
})();
