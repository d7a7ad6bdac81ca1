"""The pages for people."""

from flask import Blueprint

blueprint = Blueprint("dashboard", __name__)
