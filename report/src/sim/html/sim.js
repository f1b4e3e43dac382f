
// Pointing at an algorithm in a chart or its legend fades the others.
for (const figure of document.querySelectorAll(".charts")) {
  const fade = (entry) => {
    for (const mark of figure.querySelectorAll("[data-entry]")) mark.classList.toggle("faded", entry !== undefined && mark.dataset.entry !== entry);
  };
  figure.addEventListener("mouseover", (event) => fade(event.target.dataset.entry));
  figure.addEventListener("mouseleave", () => fade(undefined));
}
