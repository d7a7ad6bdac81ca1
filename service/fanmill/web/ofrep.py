"""OpenFeature's remote evaluation protocol."""

from flask import Blueprint

blueprint = Blueprint("ofrep", __name__)
