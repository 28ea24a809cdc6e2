// Runs before the first paint, so that a chosen theme does not flash.
{
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  if (localStorage.theme) root.dataset.theme = localStorage.theme;

  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    root.dataset.theme = (root.dataset.theme ?? system()) === "dark" ? "light" : "dark";
    // Switching back to the system's theme means following it again.
    if (root.dataset.theme === system()) localStorage.removeItem("theme");
    else localStorage.theme = root.dataset.theme;
  });
}
