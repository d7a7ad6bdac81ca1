"""The pages for people."""

from importlib import import_module
from pkgutil import iter_modules

from fanmill.web.dashboard import pages
from fanmill.web.dashboard.routing import blueprint

# Importing a page's module adds its routes to the blueprint.
for _module in iter_modules(pages.__path__):
    import_module(f"{pages.__name__}.{_module.name}")

__all__ = ["blueprint"]
