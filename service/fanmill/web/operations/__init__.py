"""The routes for operators."""

from flask import Blueprint

blueprint = Blueprint("operations", __name__)
