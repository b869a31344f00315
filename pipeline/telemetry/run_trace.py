"""The trace of a run: latency percentiles by model and phase, and the slowest calls."""

import numpy as np

from pipeline.store.reader import RunReader
from pipeline.store.trace_queries import CallTimings, read_call_timings
from pipeline.telemetry.diagnosis import diagnose_run
from schemas.answers import format_query_id
from schemas.traces import PHASES, ModelTrace, RunTrace, SlowCall

SLOWEST_CALL_COUNT = 5


def trace_run(run: RunReader) -> RunTrace:
    trials, calls = run.read_trials(), read_call_timings(run)
    titles = {trial.id: trial.model for trial in trials}
    calls_by_model = {
        model: calls[np.isin(calls["trial"], [t.id for t in trials if t.model == model])]
        for model in dict.fromkeys(trial.model for trial in trials if trial.entry.is_llm)
    }
    sent_by_model = {model: _filter_sent_calls(rows) for model, rows in calls_by_model.items()}
    models = tuple(_trace_model(model, rows) for model, rows in calls_by_model.items())
    sent = _filter_sent_calls(calls)
    # Queue time is excluded from the ranking, because it depends on the other calls.
    slowest_calls = sent[np.argsort(sent["queue"] - sent["total"])[:SLOWEST_CALL_COUNT]]
    slowest = tuple(_trace_call(call, titles[int(call["trial"])]) for call in slowest_calls)
    diagnosis = diagnose_run(run, {trial.model: trial.entry for trial in trials}, sent_by_model)
    return RunTrace(str(run.run_directory), models, slowest, *diagnosis)


def _filter_sent_calls(calls: CallTimings) -> CallTimings:
    return calls[calls["attempts"] > 0]


def _trace_model(model: str, calls: CallTimings) -> ModelTrace:
    sent = _filter_sent_calls(calls)
    durations = {name: sent[name][~np.isnan(sent[name])] for name in (*PHASES, "first_token")}
    return ModelTrace(
        model,
        calls=len(sent),
        cache_hits=int(calls["cached"].sum()),
        attempts=int(sent["attempts"].sum()),
        throttled=int(sent["throttled"].sum()),
        ms={
            name: {f"p{rank}": round(float(np.percentile(ms, rank)), 3) for rank in (50, 95, 99)}
            for name, ms in durations.items()
            if ms.size
        },
    )


def _trace_call(call: np.void, model: str) -> SlowCall:
    query_id = format_query_id(int(call["trial"]), int(call["episode"]), int(call["position"]))
    return SlowCall(query_id, model, int(call["attempts"]), {p: float(call[p]) for p in PHASES})
