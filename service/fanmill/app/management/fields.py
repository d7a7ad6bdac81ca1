"""Which of an experiment's fields may change. PATCH and `fanmill apply` both go by this table."""

_ANEW = "Restart the experiment with it, or create a new one."

# Each field, with the reason that it is fixed once an experiment has started; None if it is not.
WHY_FIXED: dict[str, str | None] = {
    "description": None,
    "stop": None,
    "traffic": None,
    "steer_early": None,
    "overrides": None,
    "start_at": None,
    "audience": None,
    "tags": None,
    "hypothesis": None,
    "learning": None,
    "key": "applications know the experiment by it. Create a new experiment instead.",
    "policy": f"the guarantee holds only for a policy chosen before any data is seen. {_ANEW}",
    "reward": f"the evidence so far measures the present definition. {_ANEW}",
    "metrics": f"they share the error rate, and earlier decisions have no outcome on them. {_ANEW}",
    "segments": f"earlier decisions were not broken down by them. {_ANEW}",
    "delta": f"the error rate holds only if it is set before any data is seen. {_ANEW}",
    "holdout": f"units that it would hold out have already been served. {_ANEW}",
    "layer": f"its units were drawn from its present part. Lower `traffic` for fewer. {_ANEW}",
    "draft": "use POST …/start. An experiment that has started cannot become a draft again.",
    "arms": "add one with POST …/arms, and remove one with DELETE …/arms/{arm}.",
    "run": "use POST …/restart.",
    "state": "use POST …/pause, /resume, /conclude or /archive.",
    "winner": "use POST …/conclude.",
    "created_at": "it is set by the service.",
    "started_at": "it is set by the service.",
}
CHANGEABLE = tuple(field for field, why in WHY_FIXED.items() if why is None)
FIXED = tuple(field for field, why in WHY_FIXED.items() if why is not None)
# Fixed, apart from a fixed policy's weights and the payload of an arm that has not been served.
PARTLY_FIXED = ("policy", "arms")
