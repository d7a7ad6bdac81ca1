"""The Re-analyses tab: asking for one, and reading it."""

from typing import Any, Self

from flask import Response, request
from msgspec import Struct, structs
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.data.event_names import event_names
from fanmill.app.management.specs import check_names, plain
from fanmill.app.reanalysis import requests
from fanmill.app.reanalysis.questions import ReanalysisRequest
from fanmill.app.reports import overview
from fanmill.app.reports.overview import Detail
from fanmill.domain.errors import Conflict, Refusal
from fanmill.domain.metrics import MetricSpec
from fanmill.engine.design import Metrics
from fanmill.engine.experiment import Segments
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.fields import Form, typed_moment
from fanmill.web.dashboard.forms.metric_fields import Measures, MetricFields
from fanmill.web.dashboard.forms.submission import Submission
from fanmill.web.dashboard.pages.experiments import laid_out, render_experiment
from fanmill.web.dashboard.routing import Visit, go_to, page


class SpanFields(Struct, frozen=True, kw_only=True):
    start: str = ""
    end: str = ""


class QuestionForm(Measures, frozen=True, kw_only=True):
    exclude: tuple[SpanFields, ...] = ()
    zone: str = ""

    @classmethod
    def read(cls, form: Form) -> Self:
        spans = (s for s in fields.read_rows(SpanFields, form, "exclude.") if s != SpanFields())
        return cls(**cls.typed_in(form), exclude=tuple(spans), zone=form.get("zone", ""))

    def entries(self) -> dict[str, Any]:
        spans = [
            {"from": fields.moment(span.start, self.zone), "to": fields.moment(span.end, self.zone)}
            for span in self.exclude
        ]
        return self.measures() | {"exclude": spans}


class _Question(ReanalysisRequest, frozen=True, kw_only=True):
    """The form holds all that is measured, so nothing is to be kept from the experiment."""

    reward: MetricSpec = MetricSpec()  # type: ignore[assignment]
    metrics: Metrics = ()
    segments: Segments = ()

    def __post_init__(self) -> None:
        check_names(self.metrics, self.segments)

    def request(self, key: str) -> ReanalysisRequest:
        reward = plain(self.reward.resolve(event=key))
        return ReanalysisRequest(**structs.asdict(self) | {"reward": reward})


@page("GET", "/experiments/<key>/reanalyses")
def reanalyses(visit: Visit, key: str) -> Response:
    detail = overview.detail(visit, key)
    if not (number := request.args.get("like")):
        return _tab(visit, detail, QuestionForm(**Measures.shown_of(plain(detail.experiment))))
    like = requests.read(visit, key, number)
    spans = tuple(
        SpanFields(start=typed_moment(s.start), end=typed_moment(s.end)) for s in like.exclude
    )
    form = QuestionForm(
        **Measures.shown_of(plain(like)), exclude=spans, zone="UTC" if spans else ""
    )
    return _tab(visit, detail, form)


@page("POST", "/experiments/<key>/reanalyses", role="editor")
def reanalyse(visit: Visit, key: str) -> AnyResponse:
    form, detail = QuestionForm.read(request.form), overview.detail(visit, key)
    try:
        if (run := request.form.get("run")) != str(detail.experiment.run):
            raise Conflict(
                f"The experiment was restarted after you opened this. The run that you saw is now"
                f" `{key}.run-{run}`. Ask there, or send this again for the new run."
            )
        with Submission(form.entries()) as sent:
            started = requests.start(visit, key, sent.checked(_Question).request(key))
    except Refusal as refusal:
        return _tab(visit, detail, form, refusal)
    return go_to(".reanalysis", key=key, number=started.id, done="asked")


@page("GET", "/experiments/<key>/reanalyses/<number>")
def reanalysis(visit: Visit, key: str, number: str) -> Response:
    found, detail, again = requests.read(visit, key, number), overview.detail(visit, key), None
    if found.report:
        by = {one.attribute: one for one in found.breakdowns}
        segment = by.get(request.args.get("by", ""), next(iter(by.values()), None))
        asked = {"reward": found.reward, "metrics": found.metrics, "segments": found.segments}
        again = structs.replace(
            detail,
            experiment=structs.replace(detail.experiment, **asked),
            report=structs.replace(found.report, segment=segment),
        )
    return render_experiment(
        "reanalysis.html",
        detail,
        found=found,
        again=again and laid_out(again),
        waiting=found.state == "running",
    )


def _tab(
    visit: Visit, detail: Detail, form: QuestionForm, refusal: Refusal | None = None
) -> Response:
    return render_experiment(
        "reanalyses.html",
        detail,
        refusal.status if refusal else 200,
        form=form,
        error=refusal,
        earlier=requests.latest(visit, detail.experiment.key).analyses,
        event_names=event_names(visit).event_names,
        blank_metric=MetricFields(),
        blank_span=SpanFields(),
    )
