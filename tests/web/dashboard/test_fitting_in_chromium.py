"""A phone at 200% zoom leaves a page half its width."""

SPILLING = """[...document.querySelectorAll(".top a, .heading .button, tbody td, .events li")]
  .filter((one) => one.scrollWidth > one.clientWidth + 1)
  .map((one) => one.textContent)"""


def test_figures_stay_inside_their_cells_and_the_screen_at_double_size(page, server):
    server.api.create("zoomed", reward={"window_seconds": 3600})
    server.api.visit(range(300), lambda choice: 1 if int(choice["unit"]) % 3 else None, "zoomed")
    page.set_viewport_size({"width": 180, "height": 350})
    for path in ("/?q=zoomed", "/experiments/zoomed", "/experiments/zoomed/events"):
        page.goto(path)
        assert page.evaluate(SPILLING) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= 180, path
