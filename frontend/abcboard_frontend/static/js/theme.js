// Applies the stored theme, or else the system's. A blocking script, so the first paint is themed.
{
  const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
  const applyTheme = () => {
    const systemTheme = darkModeQuery.matches ? "dark" : "light";
    document.documentElement.dataset.theme = localStorage.getItem("abcboard-theme") ?? systemTheme;
    document.dispatchEvent(new Event("themechange"));
  };
  applyTheme();
  darkModeQuery.addEventListener("change", applyTheme);
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element && target.closest("#theme"))) return;
    const isDark = document.documentElement.dataset.theme === "dark";
    localStorage.setItem("abcboard-theme", isDark ? "light" : "dark");
    applyTheme();
  });
}
