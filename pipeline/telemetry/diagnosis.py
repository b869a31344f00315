"""The bottleneck of a run, from the model that finished last, which determines the duration."""

from collections.abc import Mapping

import numpy as np

from pipeline.store.reader import RunReader
from pipeline.store.trace_queries import (
    CallTimings,
    MonitorSample,
    read_mean_store_ms,
    read_monitor_samples,
)
from schemas.plan import Entrant
from schemas.traces import ATTEMPT_PHASES, Cause, StageLoad
from stages.call.providers import has_endpoint

MIN_BUSY_FRACTION = 0.6  # of the elapsed time, for a stage or the event loop to be the bottleneck
MIN_STALLED_FRACTION = 0.4
MIN_REPORTED_WAIT_FRACTION = 0.15
MIN_THROTTLED_FRACTION = 0.05  # 429s per call; below it, a configured limit explains a wait

type Diagnosis = tuple[Cause, str]

_STAGE_REMEDIES = {
    "ingest": "put the data on a faster disk, or save it first with `hrrp convert`",
    "prompt": "lower --shots, or use a faster encoding",
    "cluster": "add workers to the cluster",
    **dict.fromkeys(["parse", "aggregate"], "split the models over several runs"),
    "store": "put --out on a faster local disk",
}
_PHASE_REMEDIES = {
    "connect": "check the network and the proxy, or use a nearer endpoint",
    "first_byte": "lower --reasoning or --shots, or choose a faster model",
    "body": "lower --reasoning or --max-tokens, or choose a faster model",
}


def diagnose_run(
    run: RunReader, models: Mapping[str, Entrant], calls_by_model: Mapping[str, CallTimings]
) -> tuple[tuple[StageLoad, ...], Cause, str]:
    """Return the stage loads and bottleneck cause and text of the longest invocation of `run`."""
    samples = read_monitor_samples(run)
    if not samples or not any(model["done"] for model in samples[-1]["lanes"].values()):
        return (), "none", "No query has finished yet, so there is no diagnosis."
    last = samples[-1]
    end_samples = {title: _find_end_sample(title, samples) for title in last["lanes"]}
    elapsed_s = {title: sample["elapsed_s"] for title, sample in end_samples.items()}
    loads = tuple(
        StageLoad(
            title, stage, min(work_s / worker_count / elapsed_s.get(title, last["elapsed_s"]), 1)
        )
        for title, stage, worker_count, _, work_s in last["stages"]
        if stage != "call"
    )
    # The last call breaks a tie between models that finished within one sampling interval.
    title = max(elapsed_s, key=lambda t: (elapsed_s[t], _compute_end_time(calls_by_model.get(t))))
    calls = calls_by_model.get(title, np.empty(0, [("started", float)]))
    start_offsets_s = calls["started"] - last["launch"]
    calls = calls[(start_offsets_s >= 0) & (start_offsets_s <= elapsed_s[title])]
    max_load = max(
        (load for load in loads if load.lane == title or (load.lane is None and not calls.size)),
        key=lambda load: load.busy,
    )
    if calls.size and (diagnosis := _diagnose_event_loop(end_samples[title])):
        return loads, *diagnosis
    if max_load.busy >= MIN_BUSY_FRACTION or not calls.size:
        remedy = _STAGE_REMEDIES.get(max_load.stage, "use more cores, or a cluster with --ray")
        text = (
            f"the {max_load.stage} stage: it was busy {max_load.busy:.0%} of the time, so {remedy}"
        )
        return loads, "stage", f"The bottleneck of {title} was {text}."
    cause, text = diagnose_calls(models[title], calls, read_mean_store_ms(run), end_samples[title])
    return loads, cause, f"The bottleneck of {title} was {text}"


def _find_end_sample(title: str, samples: list[MonitorSample]) -> MonitorSample:
    final = samples[-1]["lanes"][title]
    if final["running"]:
        return samples[-1]
    return next(sample for sample in samples if sample["lanes"][title]["done"] == final["done"])


def _compute_end_time(calls: CallTimings | None) -> float:
    if calls is None or not calls.size:
        return 0.0
    return float((calls["started"] + (calls["total"] - calls["queue"]) / 1e3).max())


def _diagnose_event_loop(sample: MonitorSample) -> Diagnosis | None:
    busy, stalled = (sample[name] / sample["elapsed_s"] for name in ("loop_cpu_s", "lag_s"))
    prefix = "The bottleneck was the event loop: it was"
    if busy >= MIN_BUSY_FRACTION:
        remedy = "split the models over several runs"
        return "event_loop", f"{prefix} busy {busy:.0%} of the time, so {remedy}."
    if stalled >= MIN_STALLED_FRACTION:
        remedy = "look for blocking code on the same loop, or for other CPU-bound processes"
        return "event_loop", f"{prefix} stalled {stalled:.0%} of the time, so {remedy}."
    return None


def diagnose_calls(
    model: Entrant, calls: CallTimings, store_ms: float, end_sample: MonitorSample
) -> Diagnosis:
    """Return the cause and description of the largest mean phase of `calls` under a permit."""
    mean_ms = {phase: float(calls[phase].mean()) for phase in ATTEMPT_PHASES} | {"store": store_ms}
    permit_ms, queue_ms = sum(mean_ms.values()), float(calls["queue"].mean())
    phase = max(mean_ms, key=mean_ms.__getitem__)
    measurement = (
        f"the largest phase of a call is {phase}, at {mean_ms[phase]:,.0f} of "
        f"{permit_ms:,.0f} ms on average"
    )
    if phase == "store":
        remedy = f"{_STAGE_REMEDIES['store']}, or raise --concurrency"
        return "stage", f"the store stage: {measurement}, so {remedy}."
    if phase == "limit":
        cause, text = _diagnose_limit(model, calls, end_sample)
        limit = "the provider's rate limit" if cause == "provider" else "a client-side limit"
        return cause, f"{limit}: {measurement}. {text}."
    if phase == "backoff":
        return "provider", (
            f"the provider: {measurement}. {calls['attempts'].sum() - len(calls):,.0f} attempts "
            "failed and were retried, so try again later or use another endpoint."
        )
    if not has_endpoint(model):
        return "provider", (
            f"local inference: {measurement}, so run the model on a GPU, behind a server that "
            "batches calls, or on several machines with --ray."
        )
    is_limited = mean_ms["limit"] > MIN_REPORTED_WAIT_FRACTION * permit_ms
    if model.concurrency and queue_ms > permit_ms and not is_limited:
        return "our_limit", (
            f"a client-side limit: calls queued for {queue_ms:,.0f} ms under --concurrency "
            f"{model.concurrency}, so raise or omit that option. After the queue, {measurement}."
        )
    limit_note = f" The limit phase took {mean_ms['limit']:,.0f} ms." if is_limited else ""
    return "provider", f"the provider: {measurement}, so {_PHASE_REMEDIES[phase]}.{limit_note}"


def _diagnose_limit(model: Entrant, calls: CallTimings, end_sample: MonitorSample) -> Diagnosis:
    """Identify the limit that `calls` waited for, given that `limit` is their largest phase."""
    provider_remedy = "so get a higher usage tier, or make fewer calls with --cascade"
    throttled_count = int(calls["throttled"].sum())
    rate_flags = [f"--{flag} {rate:g}" for flag in ("rpm", "tpm") if (rate := getattr(model, flag))]
    has_client_limit = rate_flags or end_sample.get("held_by_cap")
    if throttled_count > (MIN_THROTTLED_FRACTION * len(calls) if has_client_limit else 0):
        return "provider", f"The provider sent {throttled_count:,} 429s, {provider_remedy}"
    if rate_flags:
        flags = " and ".join(rate_flags)
        return "our_limit", f"Calls waited for {flags}, so raise that if the account allows it"
    if end_sample["lanes"][model.title].get("held_by_headers"):
        return "provider", f"Calls waited for the limit in the response headers, {provider_remedy}"
    if end_sample.get("held_by_cap"):
        remedy = "raise the cap, or lower --max-tokens so that each call reserves less"
        return "our_limit", f"Calls waited for budget under --max-cost, so {remedy}"
    remedy = "a longer run amortises that" if model.concurrency else "set --concurrency to skip it"
    return "our_limit", f"Calls waited for the slow start; {remedy}"
