"""The routes for operators: keys, units, exports, metrics and the API's own description."""

from fanmill.web.operations.routes import blueprint

__all__ = ["blueprint"]
