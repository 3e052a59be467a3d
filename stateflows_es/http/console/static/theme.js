// A classic script, so that it runs before the first paint.

document.documentElement.dataset.theme = localStorage.getItem("stateflows.theme") ?? "";

addEventListener("DOMContentLoaded", () => {
  document.querySelector("#theme").addEventListener("click", () => {
    const { dataset } = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (dataset.theme || system) === "dark" ? "light" : "dark";
    // Going back to the system's theme follows the system again.
    localStorage.setItem("stateflows.theme", (dataset.theme = other === system ? "" : other));
  });
});
