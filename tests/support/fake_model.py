"""Makes `vibeasr serve` run a test's engine, without torch or a download."""

from livekit_vibeasr.cli import serve
from livekit_vibeasr.engines.plan import Placement, Plan


def serve_fake(load, replace=setattr):
    """`load` is given the live model's `Placement`, made straight from the options."""

    def plan_for(model, offline_model, runtime):
        return Plan(Placement(model, runtime.device, runtime.vllm))

    async def check_engines(*_):
        pass

    replace(serve, "plan_for", plan_for)
    replace(serve, "load_engine", lambda placement, beside: load(placement))
    replace(serve, "check_engines", check_engines)
