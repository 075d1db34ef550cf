// A link to a case unfolds it, in browsers that do not do so themselves.
(() => {
  function unfold(hash) {
    const target = document.getElementById(hash.slice(1));
    const fold = target?.closest("details");
    if (!fold || fold.open) return null;
    fold.open = true;
    return target;
  }
  const reveal = () => unfold(location.hash)?.scrollIntoView();
  addEventListener("hashchange", reveal);
  // The browser scrolls after a click. Doing so here would lose the place to which Back returns.
  addEventListener("click", (event) => unfold(event.target.closest("a")?.hash ?? ""));
  reveal();
})();
