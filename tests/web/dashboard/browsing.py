"""What the tests in Chromium do on a page."""


def stored(server, key):
    return server.api.call("GET", f"/admin/experiments/{key}")


def field(page, name):
    return page.locator(f"[name='{name}']:visible")


def values(page, name):
    return page.locator(f"[name='{name}']").evaluate_all("all => all.map((one) => one.value)")


def press(within, name):
    """Press a button of a page, or of a part of one, and wait for the page that it leads to."""
    button = within.get_by_role("button", name=name, exact=True)
    with button.page.expect_navigation():
        button.click()


def sign_in(page, key):
    page.get_by_label("Key").fill(key)
    press(page, "Sign in")
