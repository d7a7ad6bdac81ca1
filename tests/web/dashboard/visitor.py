"""The dashboard as a browser without JavaScript sees it: pages, and the forms on them."""

import re
from functools import cached_property
from html import unescape
from html.parser import HTMLParser

import httpx

from testbed.api import ADMIN_KEY


class Form:
    def __init__(self, attributes):
        self.action = attributes.get("action", "").partition("#")[0]
        self.fields = {}

    def add(self, name, value):
        self.fields.setdefault(name, []).append(value)


class Page:
    """An answer, with all that `Contents` has. It is parsed only if a test looks into it."""

    def __init__(self, response):
        self.response, self.status = response, response.status_code

    @cached_property
    def _contents(self):
        return Contents(self.response.text)

    def __getattr__(self, name):
        return getattr(self._contents, name)


class Contents(HTMLParser):
    """`text` is what can be read, and `forms` hold what a browser would send."""

    def __init__(self, html):
        super().__init__()
        self._html = re.sub("<template.*?</template>", "", html, flags=re.S)
        self.forms, self.tags, self.snippets = [], [], []
        self._words, self._open = [], None
        self.feed(self._html)
        self.text = " ".join("".join(self._words).split())

    def form(self, ending):
        (found,) = (form for form in self.forms if form.action.partition("?")[0].endswith(ending))
        return found

    @property
    def faults(self):
        """What is said under each marked field, by the field's name."""
        said = dict(re.findall(r'<p class="wrong" id="([^"]+)">(.*?)</p>', self._html, re.S))
        return {
            field["name"]: unescape(re.sub("<[^>]+>", "", said[field["aria-describedby"]]))
            for field in self.having("aria-invalid")
        }

    def having(self, attribute):
        return [attributes for _, attributes in self.tags if attribute in attributes]

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        self.tags.append((tag, attributes))
        self._words.append("" if tag in ("bdi", "code", "time", "a", "b", "strong") else " ")
        name = attributes.get("name")
        if tag == "form":
            self.forms.append(Form(attributes))
        elif tag == "input" and name:
            if attributes.get("type") not in ("radio", "checkbox") or "checked" in attributes:
                self.forms[-1].add(name, attributes.get("value", ""))
        elif tag in ("select", "textarea") and name:
            self.forms[-1].add(name, None if tag == "select" else "")
            self._open = self.forms[-1].fields[name]
        elif (
            tag == "option" and self._open and (self._open[-1] is None or "selected" in attributes)
        ):
            self._open[-1] = attributes["value"]
        elif tag == "pre":
            self.snippets.append("")
            self._open = self.snippets

    def handle_endtag(self, tag):
        if tag in ("select", "textarea", "pre"):
            self._open = None

    def handle_data(self, data):
        self._words.append(data)
        if self._open and self.lasttag in ("textarea", "code"):
            self._open[-1] += data.removeprefix("\n")


class Visitor:
    def __init__(self, api, *, address="192.0.2.1", headers=None):
        transport = httpx.WSGITransport(app=api.app, remote_addr=address)
        self.http = httpx.Client(
            transport=transport,
            base_url="http://fanmill.test",
            follow_redirects=True,
            headers=headers,
        )

    def open(self, path, **query):
        return Page(self.http.get(path, params=query or None))

    def submit(self, form, changes=None):
        return Page(self.http.post(form.action, data=form.fields | (changes or {})))

    def send(self, path, ending, changes=None):
        """Open a page, fill in its form whose action has this ending, and submit it."""
        return self.submit(self.open(path).form(ending), changes)

    def sign_in(self, key=ADMIN_KEY):
        return self.send("/sign-in", "/sign-in", {"key": key})

    @property
    def signed_in(self):
        return self.open("/").response.url.path == "/"


class RemoteVisitor(Visitor):
    def __init__(self, http):
        self.http = http


def new_key(api, role):
    return api.call("POST", "/admin/keys", {"name": f"our-{role}", "role": role})["key"]


def run_until_settled(api, winners, *, key="test", units=200):
    """Every unit of the arms in `winners` converts, and no other."""
    api.visit(range(units), lambda choice: int(choice["arm"] in winners), key)
    api.analyse(after=61)
