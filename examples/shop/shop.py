"""A one-product shop that tests an express checkout against its classic one."""

import secrets
from uuid import uuid4

from flask import Flask, redirect, render_template, request, session
from flask.typing import ResponseReturnValue

from fanmill_client import Client

PRICE = 24.0
CLASSIC = {"button": "Place order", "asks_for_postcode": True}


class PaymentError(Exception):
    pass


def charge(country: str, postcode: str | None) -> None:
    """Stands in for a payment provider, with a rule that the express checkout overlooked."""
    if country == "DE" and not postcode:
        raise PaymentError("German cards need a postcode.")


def create_app(fanmill: Client | None = None) -> Flask:
    client = fanmill or Client()
    app = Flask(__name__)
    app.config.from_mapping(SECRET_KEY=secrets.token_hex(), SESSION_COOKIE_SAMESITE="Lax")
    app.config.from_prefixed_env()

    def unit() -> str:
        """The customer once they have logged in, and until then the browser."""
        return str(session.get("customer") or session.setdefault("visitor", f"anon-{uuid4()}"))

    def country() -> str:
        # A CDN would set this header.
        return request.headers.get("X-Country", "US")

    @app.get("/")
    def product() -> ResponseReturnValue:
        choice = client.choose(
            "checkout",
            unit(),
            default="classic",
            default_payload=CLASSIC,
            attributes={"country": country()},
        )
        return render_template("product.html", form=choice.payload, price=PRICE, order=uuid4())

    @app.post("/login")
    def log_in() -> ResponseReturnValue:
        # A real shop would check a password here.
        customer = f"customer-{request.form['name']}"
        # The browser's id is used up, or the next person to log in here would join this one.
        if visitor := session.pop("visitor", None):
            client.alias(visitor, customer)
        session["customer"] = customer
        return redirect("/")

    @app.post("/checkout")
    def check_out() -> ResponseReturnValue:
        try:
            charge(country(), request.form.get("postcode"))
        except PaymentError as error:
            client.track("checkout_error", unit())
            return render_template("done.html", message=f"The payment failed. {error}"), 402
        # One event feeds both the conversion rate and the revenue. A reload counts once.
        client.track("purchase", unit(), PRICE, idempotency_key=request.form["order"])
        return render_template("done.html", message="Thank you for your order.")

    return app
