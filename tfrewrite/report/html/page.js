function moveClass(name, id) {
  document.querySelector("." + name)?.classList.remove(name);
  const element = document.getElementById(id);
  element.classList.add(name);
  return element;
}

function act(event) {
  const target = event.target.closest("[data-level], [data-card], [data-copy]");
  if (!target) return;
  const { level, card, copy } = target.dataset;
  if (level) moveClass("shown", level);
  if (card) moveClass("chosen", card).scrollIntoView({ block: "nearest" });
  if (copy !== undefined) {
    const code = target.previousElementSibling;
    getSelection().selectAllChildren(code);
    navigator.clipboard.writeText(code.textContent).then(() => (target.textContent = "Copied"));
  }
}

addEventListener("click", act);
addEventListener("keydown", (event) => event.key === "Enter" && act(event));
